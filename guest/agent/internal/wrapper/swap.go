package wrapper

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/agent/internal/system"
)

// swap runs swapon or swapoff. The kernel can't swap to a file of an overlay, so for
// as long as a file is in use, the writable disk's own file is mounted over it.
func swap(args []string) (int, error) {
	program := system.SwapProgram(filepath.Base(args[0]))
	if program == "" {
		return 0, errors.New("it is not installed")
	}
	files := slices.Concat(args[1:], swapFilesIn("/etc/fstab", 2, "swap"), swapFilesIn("/proc/swaps", 1, "file"))
	for _, path := range files {
		bypassOverlay(path)
	}
	process, err := start(program, args)
	if err != nil {
		return 0, err
	}
	state, err := process.Wait()
	if err != nil {
		return 0, err
	}
	for _, path := range files {
		restoreOverlay(path)
	}
	return state.ExitCode(), nil
}

// swapFilesIn returns the first column of those rows of a table that have kind in another.
func swapFilesIn(table string, column int, kind string) (paths []string) {
	text, _ := os.ReadFile(table)
	for line := range strings.Lines(string(text)) {
		row := strings.Fields(line)
		if len(row) > column && row[column] == kind {
			paths = append(paths, strings.ReplaceAll(row[0], `\040`, " "))
		}
	}
	return paths
}

// upperFile returns the writable disk's own file of that name, if that is a regular one.
func upperFile(path string) (upper string, info os.FileInfo, found bool) {
	path, _ = filepath.Abs(path)
	path, _ = filepath.EvalSymlinks(path)
	upper = system.UpperDir + path
	info, err := os.Lstat(upper)
	return upper, info, err == nil && info.Mode().IsRegular()
}

// bypassOverlay leaves any failure for the program to report.
func bypassOverlay(path string) {
	var filesystem unix.Statfs_t
	_ = unix.Statfs(path, &filesystem)
	upper, _, found := upperFile(path)
	if found && filesystem.Type == unix.OVERLAYFS_SUPER_MAGIC {
		_ = unix.Mount(upper, path, "", unix.MS_BIND, "")
	}
}

// restoreOverlay does nothing to a file that is in use for swap, since its mount is busy.
func restoreOverlay(path string) {
	seen, err := os.Stat(path)
	_, info, found := upperFile(path)
	if err == nil && found && os.SameFile(seen, info) {
		_ = unix.Unmount(path, 0)
	}
}
