package sandbox

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/node/capture"
	"github.com/warren-sandbox/warren/node/network"
)

// namesFile holds the addresses that a guest was given for names. They are in its
// memory, so every capture of that has a copy.
const namesFile = "names"

// Egress is the way out of a node's machines.
type Egress interface {
	// Connect serves a machine's sockets for the sandbox with that id. Until the
	// catalog has that sandbox, its connections wait. cut is as in [Link.Cut].
	Connect(id string, sockets network.Sockets, namesFile string, cut bool) Link
}

// Link is one machine's way out.
type Link interface {
	// Assume has it act for a record that the catalog will never have.
	Assume(catalog.Sandbox)
	// Cut refuses all its connections whatever its record says, or stops doing so.
	Cut(bool)
	Close()
}

func (b *box) connect() {
	if b.link != nil {
		return
	}
	sockets, err := b.machine.Sockets()
	if err != nil {
		b.note("the sandbox has no network: %v", err)
		return
	}
	b.ordering.Lock()
	defer b.ordering.Unlock()
	link := b.m.cfg.Egress.Connect(b.id, sockets, filepath.Join(b.dir, namesFile), len(b.m.Orders(b.id)) > 0)
	b.locked(func() { b.link = link })
}

func (b *box) disconnect() {
	if b.link != nil {
		b.link.Close()
		b.locked(func() { b.link = nil })
	}
}

// addNames completes what was taken of the machine. On error the capture is gone.
func (b *box) addNames(c *capture.Capture, err error) (*capture.Capture, error) {
	if err != nil || c.Memory == nil {
		return c, err
	}
	if err := copyNames(b.dir, c.Dir); err != nil {
		err = b.m.cfg.Capacity.Explain(err)
		c.Remove()
		return nil, err
	}
	return c, nil
}

func copyNames(fromDir, toDir string) error {
	data, err := os.ReadFile(filepath.Join(fromDir, namesFile))
	if errors.Is(err, fs.ErrNotExist) {
		return os.RemoveAll(filepath.Join(toDir, namesFile))
	} else if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(toDir, namesFile), data, 0o600)
}
