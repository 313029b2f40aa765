package workload

import (
	"os"
	"path/filepath"
	"strings"
)

const containersName = "containers"

// Holds reports whether a cgroup, named from the top of the tree, is in the workload.
func Holds(path string) bool { return strings.HasPrefix(path, "/"+workloadName+"/") }

// ForContainers returns the workload's cgroup for containers, named from the top of the tree at root. It makes
// that if need be, with the limits of one command, so that there is still room for another.
func ForContainers(root string) (string, error) {
	path := filepath.Join("/", workloadName, containersName)
	dir := filepath.Join(root, path)
	err := os.Mkdir(dir, 0o755)
	if os.IsExist(err) {
		return path, nil
	}
	if err != nil {
		return "", err
	}
	// Root may have lifted the workload's own limits.
	processes, processesErr := readNumber(filepath.Join(filepath.Dir(dir), "pids.max"))
	memory, memoryErr := readNumber(filepath.Join(filepath.Dir(dir), "memory.max"))
	if processesErr != nil || memoryErr != nil {
		return path, nil
	}
	return path, limitToShare(dir, processes, int64(memory))
}
