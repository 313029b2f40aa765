package main

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

// endpointFile, in the data directory, holds the URL of the node that runs on it.
// The node locks it while it lives. After a crash anyone could be listening at
// that address, and must not be sent the admin key.
const endpointFile = "endpoint"

func publishEndpoint(dataDir, endpoint string) (withdraw func(), err error) {
	path := filepath.Join(dataDir, endpointFile)
	f, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return func() {}, err
	}
	withdraw = sync.OnceFunc(func() { _ = errors.Join(os.Remove(path), f.Close()) })
	if _, err := f.WriteString(endpoint + "\n"); err != nil {
		return withdraw, err
	}
	if err := syscall.Flock(int(f.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return withdraw, err
	}
	return withdraw, os.Rename(f.Name(), path)
}

// localEndpoint returns [fs.ErrNotExist] unless the node is running.
func localEndpoint(dataDir string) (string, error) {
	f, err := os.Open(filepath.Join(dataDir, endpointFile))
	if err != nil {
		return "", err
	}
	defer f.Close()
	if syscall.Flock(int(f.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) == nil {
		return "", fs.ErrNotExist
	}
	data, err := io.ReadAll(f)
	return strings.TrimSpace(string(data)), err
}
