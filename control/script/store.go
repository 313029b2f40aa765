package script

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/durable"
)

// store keeps states in dir, as ID/SEQ-DIGEST.
type store struct{ dir string }

var errDamaged = errors.New("its file has been changed or cut short")

func (st store) path(id string, ref catalog.StateRef) string {
	return filepath.Join(st.dir, id, fmt.Sprint(ref.Seq, "-", ref.Digest))
}

func (st store) write(id string, ref catalog.StateRef, file []byte) error {
	path := st.path(id, ref)
	_, err := os.Stat(filepath.Dir(path))
	if err != nil {
		if err = os.MkdirAll(filepath.Dir(path), 0o700); err == nil {
			err = errors.Join(durable.Sync(st.dir), durable.Sync(filepath.Dir(st.dir)))
		}
	}
	if err == nil {
		err = durable.WriteFile(path, file, 0o600)
	}
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return warren.Errorf(warren.ErrNoCapacity, "the node's disk has no room for the interpreter's state, which is as it was")
	}
	return err
}

func (st store) read(id string, ref catalog.StateRef) ([]byte, error) {
	file, err := os.ReadFile(st.path(id, ref))
	if err == nil && digest(file) != ref.Digest {
		return nil, errDamaged
	}
	return file, err
}

func (st store) has(id string, ref catalog.StateRef) bool {
	_, err := os.Stat(st.path(id, ref))
	return err == nil
}

// storedFile has a zero ref if it was never finished.
type storedFile struct {
	path    string
	ref     catalog.StateRef
	written time.Time
}

func (st store) ids() (ids []string) {
	entries, _ := os.ReadDir(st.dir)
	for _, entry := range entries {
		ids = append(ids, entry.Name())
	}
	return ids
}

func (st store) files(id string) (files []storedFile) {
	entries, _ := os.ReadDir(filepath.Join(st.dir, id))
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil {
			continue
		}
		f := storedFile{path: filepath.Join(st.dir, id, entry.Name()), written: info.ModTime()}
		number, sum, _ := strings.Cut(entry.Name(), "-")
		if seq, err := strconv.ParseUint(number, 10, 64); err == nil {
			f.ref = catalog.StateRef{Seq: seq, Digest: sum}
		}
		files = append(files, f)
	}
	return files
}

// dropBefore removes the states that a record has left behind, and with a zero one all of them.
func (st store) dropBefore(id string, now catalog.Interpreter) {
	if now.ID == "" {
		_ = os.RemoveAll(filepath.Join(st.dir, id))
		return
	}
	for _, f := range st.files(id) {
		if f.ref.Seq > 0 && f.ref.Seq <= now.State.Seq && f.ref != now.State {
			_ = os.Remove(f.path)
		}
	}
}
