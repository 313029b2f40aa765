package script

import (
	"errors"
	"fmt"
	"io"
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
type store struct {
	dir  string
	room func(bytes int64) error
}

func (st store) path(id string, ref catalog.StateRef) string {
	return filepath.Join(st.dir, id, fmt.Sprint(ref.Seq, "-", ref.Digest))
}

// explain says what a full disk means for an interpreter.
func explain(err error) error {
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
		return warren.Errorf(warren.ErrNoCapacity, "the node's disk has no room for the interpreter's state, which is as it was")
	}
	return err
}

// stage returns a new file, which must be unstaged.
func (st store) stage(id string) (*os.File, error) {
	if st.room != nil {
		if err := st.room(0); err != nil {
			return nil, err
		}
	}
	dir := filepath.Join(st.dir, id)
	if _, err := os.Stat(dir); err != nil {
		if err := st.makeDir(dir); err != nil {
			return nil, explain(err)
		}
	}
	f, err := os.CreateTemp(dir, ".staged-")
	return f, explain(err)
}

// makeDir makes an interpreter's directory, and the store's if need be, so that both outlast a crash.
func (st store) makeDir(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := durable.Sync(st.dir); err != nil {
		return err
	}
	return durable.Sync(filepath.Dir(st.dir))
}

// unstage takes nil, and a file that has been installed, too.
func unstage(f *os.File) {
	if f != nil {
		_ = f.Close()
		_ = os.Remove(f.Name())
	}
}

func (st store) install(f *os.File, id string, ref catalog.StateRef) error {
	if err := f.Sync(); err != nil {
		return explain(err)
	}
	return explain(durable.Rename(f.Name(), st.path(id, ref)))
}

// finalize gives a staged state its summary, and stores it.
func (st store) finalize(id string, seq uint64, s *saved) (ref catalog.StateRef, err error) {
	ref.Seq = seq
	if ref.Digest, err = finish(s.staged, s); err != nil {
		return ref, explain(err)
	}
	return ref, st.install(s.staged, id, ref)
}

// receive stores a state that another node has.
func (st store) receive(id string, ref catalog.StateRef, file io.Reader) error {
	f, err := st.stage(id)
	if err != nil {
		return err
	}
	defer unstage(f)
	if _, err := io.Copy(f, file); err != nil {
		return explain(err)
	} else if _, err := verify(f, ref.Digest); err != nil {
		return err
	}
	return st.install(f, id, ref)
}

func (st store) summary(id string, ref catalog.StateRef) ([]byte, error) {
	f, err := os.Open(st.path(id, ref))
	if err != nil {
		return nil, err
	}
	defer f.Close()
	_, summary, err := split(f, ref.Digest)
	return summary, err
}

// open checks all of a state. The caller closes the file.
func (st store) open(id string, ref catalog.StateRef) (*os.File, *io.SectionReader, error) {
	f, err := os.Open(st.path(id, ref))
	if err != nil {
		return nil, nil, err
	}
	image, err := verify(f, ref.Digest)
	if err != nil {
		_ = f.Close()
		return nil, nil, err
	}
	return f, image, nil
}

// verify reads all of a state, and returns what is wrong with it.
func (st store) verify(id string, ref catalog.StateRef) error {
	f, _, err := st.open(id, ref)
	if err != nil {
		return err
	}
	return f.Close()
}

func (st store) dropIfDamaged(id string, ref catalog.StateRef) {
	if errors.Is(st.verify(id, ref), errDamaged) {
		st.remove(id, ref)
	}
}

func (st store) has(id string, ref catalog.StateRef) bool {
	_, err := os.Stat(st.path(id, ref))
	return err == nil
}

// size is zero for a state that this node lacks.
func (st store) size(id string, ref catalog.StateRef) int64 {
	info, err := os.Stat(st.path(id, ref))
	if err != nil {
		return 0
	}
	return info.Size()
}

func (st store) remove(id string, ref catalog.StateRef) { _ = os.Remove(st.path(id, ref)) }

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
