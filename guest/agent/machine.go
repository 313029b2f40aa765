package agent

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/warren-sandbox/warren/guest/agent/internal/clone"
	"github.com/warren-sandbox/warren/guest/agent/internal/files"
	"github.com/warren-sandbox/warren/guest/agent/internal/mounts"
	"github.com/warren-sandbox/warren/guest/agent/internal/system"
	"github.com/warren-sandbox/warren/guest/agent/internal/volumes"
	"github.com/warren-sandbox/warren/guest/agent/internal/workload"
	"github.com/warren-sandbox/warren/guest/wire"
)

// machine answers the calls that act on the guest as a whole.
type machine struct {
	sys  *system.System
	load *workload.Workload

	trust   system.Trust
	volumes volumes.Set
	mounts  *mounts.Set

	mu sync.Mutex
	// resolver is the last that was set, so that a user's own outlasts a resume.
	resolver string
	// open has the connections of the last freeze.
	open system.Connections
	// plan is for the clones of the last freeze. It is void once the workload has run again.
	plan clone.Plan
	// abandoned thaws the guest if the host never does.
	abandoned *time.Timer
	// releaseMemory ends the last hold of free memory, if there has been one.
	releaseMemory func()
	// lastThaw is the serial number of the newest call that has thawed the guest.
	lastThaw uint64
}

var errOvertaken = errors.New("the host has thawed the guest since it asked for this freeze")

// freeze stops the workload and syncs the disk. It refuses a call that is older than a thaw:
// the host has given up on such a one, and nothing would undo it.
func (m *machine) freeze(serial uint64, f wire.Freeze) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if serial < m.lastThaw {
		return errOvertaken
	}
	if err := m.load.Freeze(); err != nil {
		return m.abortFreeze(fmt.Errorf("freeze the workload: %w", err))
	}
	if !f.DiskOnly {
		plan, err := clone.Prepare(m.load)
		if err != nil {
			return m.abortFreeze(fmt.Errorf("prepare random generators for cloning: %w", err))
		}
		m.plan = plan
	}
	if err := m.sys.Sync(); err != nil {
		return m.abortFreeze(fmt.Errorf("sync the disk: %w", err))
	}
	if err := m.volumes.Freeze(); err != nil {
		return m.abortFreeze(err)
	}
	m.open = system.FindConnections(append(m.load.Processes(), m.mounts.Processes()...))
	m.stopTimer()
	if f.ThawAfter > 0 {
		m.abandoned = time.AfterFunc(f.ThawAfter, func() { _ = m.thaw(serial) })
	}
	return nil
}

// abortFreeze thaws the workload after a freeze that failed.
func (m *machine) abortFreeze(cause error) error {
	thawErr := m.thawLocked()
	return errors.Join(cause, thawErr)
}

func (m *machine) stopTimer() {
	if m.abandoned != nil {
		m.abandoned.Stop()
	}
}

func (m *machine) thaw(serial uint64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastThaw = max(m.lastThaw, serial)
	m.stopTimer()
	return m.thawLocked()
}

// thawLocked thaws the workload. The caller holds the lock.
func (m *machine) thawLocked() error {
	m.plan = clone.Plan{}
	if m.releaseMemory != nil {
		m.releaseMemory()
	}
	m.volumes.Thaw()
	return m.load.Thaw()
}

// afterRestore gives the guest its identity and thaws it. On error the workload stays frozen, since a clone must never
// run with its template's random state.
func (m *machine) afterRestore(serial uint64, id wire.Identity) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastThaw = max(m.lastThaw, serial)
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
	m.volumes.Thaw()
	if err := m.volumes.Mount(id.Volumes, id.Rescan, id.Run.User); err != nil {
		return err
	}
	// A command reports a working directory that is still missing, and the
	// user can then repair it. A look into a bucket would wait for the network, which a clone has yet to get.
	if !m.mounts.Started() {
		_ = files.MakeWorkDir(id.Run)
	}
	if id.HangUp && !id.Resumed {
		if err := m.diverge(); err != nil {
			return err
		}
	}
	return m.thawLocked()
}

// diverge tells a clone's processes, which are still frozen, that they are in one.
func (m *machine) diverge() error {
	system.NewGeneration()
	if !m.plan.HasProcesses {
		return nil
	}
	if err := m.plan.Wipe(); err != nil {
		return err
	}
	return clone.RunHooks(system.CgroupDir)
}

func (m *machine) shutDown(serial uint64) error {
	if err := m.thaw(serial); err != nil {
		return err
	}
	m.load.End()
	diskErr := m.sys.CloseDisk()
	volumesErr := m.volumes.Freeze()
	// The host normally ends the machine as soon as it has the answer.
	time.AfterFunc(2*time.Second, system.PowerOff)
	return errors.Join(diskErr, volumesErr)
}
