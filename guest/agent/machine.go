package agent

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/warren-sandbox/warren/guest/agent/internal/files"
	"github.com/warren-sandbox/warren/guest/agent/internal/system"
	"github.com/warren-sandbox/warren/guest/agent/internal/workload"
	"github.com/warren-sandbox/warren/guest/wire"
)

// machine answers the calls that act on the guest as a whole.
type machine struct {
	sys  *system.System
	load *workload.Workload

	trust system.Trust

	mu sync.Mutex
	// resolver is the last that was set, so that a user's own outlasts a resume.
	resolver string
	// open has the connections of the last freeze.
	open system.Connections
	// abandoned thaws the guest if the host never does.
	abandoned *time.Timer
}

func (m *machine) freeze(thawAfter time.Duration) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := m.load.Freeze(); err != nil {
		return errors.Join(fmt.Errorf("freeze the workload: %w", err), m.load.Thaw())
	}
	if err := m.sys.Sync(); err != nil {
		return errors.Join(fmt.Errorf("sync the disk: %w", err), m.load.Thaw())
	}
	m.open = system.FindConnections()
	m.stopTimer()
	if thawAfter > 0 {
		m.abandoned = time.AfterFunc(thawAfter, func() { _ = m.thaw() })
	}
	return nil
}

func (m *machine) stopTimer() {
	if m.abandoned != nil {
		m.abandoned.Stop()
	}
}

func (m *machine) thaw() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopTimer()
	return m.load.Thaw()
}

// afterRestore leaves the workload frozen if it fails, since a clone must never
// run with its template's random state.
func (m *machine) afterRestore(id wire.Identity) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopTimer()
	if err := system.Adopt(id); err != nil {
		return err
	}
	if id.Resolver != "" && id.Resolver != m.resolver && system.SetResolver(id.Resolver) {
		m.resolver = id.Resolver
	}
	m.trust.Install(id.Trust)
	if id.HangUp {
		m.open.Reset()
	}
	m.open = nil
	// A command reports a working directory that is still missing, and the
	// user can then repair it.
	_ = files.MakeWorkDir(id.Run)
	return m.load.Thaw()
}

func (m *machine) shutDown() error {
	if err := m.thaw(); err != nil {
		return err
	}
	m.load.End()
	err := m.sys.CloseDisk()
	// The host normally ends the machine as soon as it has the answer.
	time.AfterFunc(2*time.Second, system.PowerOff)
	return err
}
