// Package waypoint lets a test hold a node between two steps of its work, to
// kill it or fill its disk at just that point.
package waypoint

import (
	"os"
	"path/filepath"
	"time"
)

// Variable names the directory that [Pass] looks in. Without it nothing is ever held.
const Variable = "WARREN_TEST_WAYPOINTS"

// HeldSuffix ends the name that a waypoint's file takes while work is held there.
const HeldSuffix = ".held"

// Pass returns at once unless the directory has a file of that name. It then
// renames the file, and waits until it is removed.
func Pass(name string) {
	dir := os.Getenv(Variable)
	if dir == "" {
		return
	}
	path := filepath.Join(dir, name)
	for err := os.Rename(path, path+HeldSuffix); err == nil; _, err = os.Stat(path + HeldSuffix) {
		time.Sleep(10 * time.Millisecond)
	}
}
