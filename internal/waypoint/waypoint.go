// Package waypoint lets a test hold another process at a fault point, to kill it or fill
// its disk at just that moment. The two talk through files that are named for the points.
package waypoint

import (
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren/internal/fault"
)

// Variable is the environment variable that names the directory of those files.
const Variable = "WARREN_TEST_WAYPOINTS"

// HeldSuffix ends the name that a point's file takes while work is held there.
const HeldSuffix = ".held"

// FromEnvironment returns the hook for the directory in [Variable], or nil if that is not set.
// The hook never fails.
func FromEnvironment() fault.Hook {
	dir := os.Getenv(Variable)
	if dir == "" {
		return nil
	}
	return func(point string) error {
		hold(filepath.Join(dir, point))
		return nil
	}
}

// hold returns at once unless the file exists. It then renames the file, and waits until that is removed.
func hold(path string) {
	err := os.Rename(path, path+HeldSuffix)
	for err == nil {
		time.Sleep(10 * time.Millisecond)
		_, err = os.Stat(path + HeldSuffix)
	}
}
