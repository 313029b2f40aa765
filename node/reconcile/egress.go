package reconcile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/warren-sandbox/warren/node/network"
	"github.com/warren-sandbox/warren/sandbox"
)

// namesFile holds the addresses that a guest was given for names. They are in its
// memory, so every capture of that has a copy.
const namesFile = "names"

// Egress is the way out of a node's machines.
type Egress interface {
	// Connect serves a machine's sockets for the sandbox with that id. Until the
	// catalog has that sandbox, its connections wait. cut is as in [Session.Cut].
	Connect(id string, sockets network.Sockets, namesFile string, cut bool) Session
}

// Session serves one machine's connections.
type Session interface {
	// SetPolicy has it follow a record that the catalog will never have.
	SetPolicy(sandbox.Record)
	// Cut refuses all its connections whatever its record says, or stops doing so.
	Cut(bool)
	Close()
}

func (w *worker) connect() {
	if w.session != nil {
		return
	}
	sockets, err := w.machine.Sockets()
	if err != nil {
		w.note("the sandbox has no network: %v", err)
		return
	}
	w.ordering.Lock()
	defer w.ordering.Unlock()
	cut := len(w.parent.Orders(w.id)) > 0
	session := w.cfg.Egress.Connect(w.id, sockets, w.path(namesFile), cut)
	w.locked(func() { w.session = session })
}

func (w *worker) disconnect() {
	if w.session != nil {
		w.session.Close()
		w.locked(func() { w.session = nil })
	}
}

func copyNames(fromDir, toDir string) error {
	data, err := os.ReadFile(filepath.Join(fromDir, namesFile))
	if errors.Is(err, fs.ErrNotExist) {
		return os.RemoveAll(filepath.Join(toDir, namesFile))
	}
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(toDir, namesFile), data, 0o600)
}
