package cli

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// findProgram looks for another of Warren's programs beside this one, and then on PATH. remedy says how to get it.
func findProgram(name, remedy string) (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	for _, place := range []string{filepath.Join(filepath.Dir(self), name), name} {
		if path, err := exec.LookPath(place); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is neither beside %s nor on PATH; %s", name, self, remedy)
}

func findGuestBinary() (string, error) {
	return findProgram("warren-guest", "`make build` builds both")
}

// besideSelf returns the path of a file in this program's directory, or nothing if there is none.
func besideSelf(name string) string {
	self, err := os.Executable()
	if err != nil {
		return ""
	}
	path := filepath.Join(filepath.Dir(self), name)
	if _, err := os.Stat(path); err != nil {
		return ""
	}
	return path
}
