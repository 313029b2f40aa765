package vmm

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/node/network"
	"github.com/warren-sandbox/warren/node/vmm/jail"
)

const (
	recordFile = "machine.json"
	// recordVersion is the newest. Version 2 has volumes, and only a machine that has some is written in it.
	recordVersion = 2
)

// record is what a later run of the node needs to adopt a machine or clear it
// away. It is written before anything else is made, and again with the process.
type record struct {
	Version int            `json:"version"`
	Driver  string         `json:"driver"`
	UID     int            `json:"uid"`
	Cgroup  jail.Cgroup    `json:"cgroup"`
	Process *jail.Identity `json:"process,omitempty"`
	// Saved is what a clone of the machine will be told. With it comes originDir.
	Saved Saved `json:"saved,omitzero"`
}

// write syncs nothing: a crash that loses the file takes the machine with it.
func (r record) write(dir string) error {
	r.Version = 1
	if len(r.Saved.Volumes) > 0 {
		r.Version = recordVersion
	}
	data, err := json.Marshal(r)
	if err != nil {
		return err
	}
	path := filepath.Join(dir, recordFile)
	if err := os.WriteFile(path+".new", data, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

// RunningIn describes the machine that runs in dir, and gives a path of its hypervisor's program, which
// may have no other name left. It returns false if none runs there.
func RunningIn(dir string) (_ Saved, program string, running bool) {
	var r record
	data, _ := os.ReadFile(filepath.Join(dir, recordFile))
	if json.Unmarshal(data, &r) != nil || r.Process == nil {
		return Saved{}, "", false
	}
	process, err := jail.Find(*r.Process)
	if err != nil {
		return Saved{}, "", false
	}
	defer process.Release()
	r.Saved.VMM = r.Driver
	return r.Saved, fmt.Sprintf("/proc/%d/exe", process.PID), true
}

// Adopt takes over the machine that an earlier run left in dir. If none runs
// there, it clears away what is left and returns nil.
func (h *Host) Adopt(ctx context.Context, dir string, console Console) (*Machine, error) {
	m := h.newMachine(dir, console)
	data, err := os.ReadFile(filepath.Join(dir, recordFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	// A newer record may have fields of other types. Its version is read all the same.
	if err := json.Unmarshal(data, &m.record); err != nil && m.record.Version <= recordVersion {
		return nil, os.RemoveAll(dir)
	}
	if m.record.Version < 1 || m.record.Version > recordVersion {
		return nil, warren.Errorf(warren.ErrUnsupported,
			"the machine in %s has format version %d, and this Warren reads up to version %d; use the release that started it, or a later one",
			dir, m.record.Version, recordVersion)
	}
	if m.record.Process != nil {
		m.process, err = jail.Find(*m.record.Process)
	} else {
		m.process, err = jail.FindIn(string(m.workDir()), m.record.UID)
	}
	if err == nil {
		// A process that ends just now has no namespace either.
		m.network, err = network.Of(m.process.PID)
		if errors.Is(err, fs.ErrNotExist) {
			err = jail.ErrGone
		}
	}
	switch {
	case errors.Is(err, jail.ErrGone):
		// After the host restarts, a uid may be in two records. This one doesn't hold it.
		m.record.UID = 0
		return nil, m.Destroy(ctx)
	case err != nil:
		return nil, fmt.Errorf("adopt the machine in %s: %w", dir, err)
	case m.record.Driver != h.Name:
		m.Release()
		return nil, warren.Errorf(warren.ErrConflict,
			"sandboxes are still running on %s; start with --vmm %[1]s and stop them before changing to %s", m.record.Driver, h.Name)
	}
	h.holdUID(m.record.UID, true)
	m.booted = time.Now()
	if m.record.Saved.VMM == "" {
		m.record.Saved.VMM = h.Name
		m.record.Saved.VMMVersion = cmp.Or(h.Unrecorded, h.Version)
	}
	// Any build's driver can pause and reach a machine whose own is gone.
	if driver, err := h.driverFor(&m.record.Saved); err == nil {
		m.driver = driver
	}
	m.sockets, m.socketsErr = m.network.Listen()
	if _, err := m.openConsole(); err != nil {
		m.Release()
		return nil, fmt.Errorf("open the console of the machine in %s: %w", dir, err)
	}
	// The run that started the machine may not have got this far.
	if err := m.lockWorkDir(); err != nil {
		h.Log.Warn("lock the machine's directory", "dir", dir, "error", err)
	}
	m.guardWrites(false)
	h.include(m)
	return m, nil
}
