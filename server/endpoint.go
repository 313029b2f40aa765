package server

import (
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// endpointFile, in the data directory, holds the URL of the node that runs on it.
// The node locks it while it lives. After a crash anyone could be listening at
// that address, and must not be sent the admin key.
const endpointFile = "endpoint"

// publishEndpoint writes and locks the endpointFile. Call withdraw even if it fails.
func publishEndpoint(dataDir, endpoint string) (withdraw func(), err error) {
	path := filepath.Join(dataDir, endpointFile)
	f, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return func() {}, err
	}
	withdraw = func() {
		_ = os.Remove(path)
		_ = f.Close()
	}
	if _, err := f.WriteString(endpoint + "\n"); err != nil {
		return withdraw, err
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return withdraw, err
	}
	return withdraw, os.Rename(f.Name(), path)
}

// LocalEndpoint returns the URL of the node that runs on a data directory, or [fs.ErrNotExist] if none does.
func LocalEndpoint(dataDir string) (string, error) {
	f, err := os.Open(filepath.Join(dataDir, endpointFile))
	if err != nil {
		return "", err
	}
	defer f.Close()
	err = syscall.Flock(int(f.Fd()), syscall.LOCK_SH|syscall.LOCK_NB)
	if err == nil {
		// No node holds the lock.
		return "", fs.ErrNotExist
	}
	data, err := io.ReadAll(f)
	return strings.TrimSpace(string(data)), err
}
