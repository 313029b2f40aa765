package sim

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/node/machine/machinetest"
)

// The files that the simulation writes in each sandbox. Each write has a value of its own, and "" is a file that is missing.
const (
	onDisk   = "/kept"
	unsynced = machinetest.UnsyncedDir + "kept"
	inMemory = machinetest.MemoryDir + "kept"
	// onVolume is only in a sandbox that writes a volume.
	onVolume = volumeDir + inVolume
)

var files = []string{onDisk, unsynced, inMemory}

// untilSettled is the date of a doubt about a request that failed, which may yet take effect at any moment until the cluster settles.
var untilSettled = time.Date(3000, 1, 1, 0, 0, 0, 0, time.UTC)

// register is the model of one file.
type register struct {
	// known has what the last operation that was acknowledged left in it, or found there. That began at knownAt.
	known   []string
	knownAt time.Time
	// doubts has the other values that it may hold, each with the last moment at which it can have come to.
	doubts map[string]time.Time
	// past has, for each earlier value, the last moment at which it may have held that.
	past map[string]time.Time
}

func newRegister() *register {
	return &register{doubts: map[string]time.Time{}, past: map[string]time.Time{}}
}

func (r *register) possible() []string {
	values := slices.AppendSeq(slices.Clone(r.known), maps.Keys(r.doubts))
	slices.Sort(values)
	return slices.Compact(values)
}

// set records an acknowledged operation, which began at that moment, and after which the file held one of the values.
func (r *register) set(began time.Time, values ...string) {
	for _, old := range r.possible() {
		r.past[old] = time.Now()
	}
	r.known = values
	r.knownAt = began
	maps.DeleteFunc(r.doubts, func(_ string, date time.Time) bool { return date.Before(began) })
}

func (r *register) doubt(date time.Time, values ...string) {
	for _, value := range values {
		if date.After(r.doubts[value]) {
			r.doubts[value] = date
		}
	}
}

// failOver allows all that the file may have held since the checkpoint, and nothing older.
func (r *register) failOver(f warren.Failover) {
	if r.knownAt.After(f.At) {
		return
	}
	for value, last := range r.past {
		if !last.Before(f.CheckpointAt) {
			r.doubt(f.At, value)
		}
	}
}

// contents has the values that each file may hold.
type contents map[string][]string

func blank() contents { return contents{onDisk: {""}, unsynced: {""}, inMemory: {""}} }

func (c contents) withoutMemory() contents {
	c = maps.Clone(c)
	c[inMemory] = []string{""}
	return c
}

func (c contents) withoutVolume() contents {
	c = maps.Clone(c)
	delete(c, onVolume)
	return c
}

// sandbox is the model of one sandbox. The model's lock guards it.
type sandbox struct {
	id    string
	files map[string]*register
	// volume is the id of the one that it writes, if any. That of a fork goes with it.
	volume string
	isFork bool
	// exists says that its create was acknowledged, and no delete has been. mayBeDeleted says that a delete was sent.
	exists, mayBeDeleted             bool
	ephemeral, failsOver, stopPauses bool
	// origins has what its snapshot may hold, which a failed restore leaves in doubt.
	origins []contents
	// checkpointAt is the latest that the API has reported, and lastFailover the last failover that the model has allowed for.
	checkpointAt time.Time
	lastFailover warren.Failover
	// ending counts the requests in flight that may end its machine.
	ending int
	// answering is the serial number of the latest machine to have answered for it.
	answering int64
}

func (sb *sandbox) String() string { return sb.id[:8] }

func (sb *sandbox) paths() []string { return slices.Sorted(maps.Keys(sb.files)) }

func (sb *sandbox) contents() contents {
	if sb.ending > 0 {
		sb.mayEnd(time.Now())
	}
	c := contents{}
	for path, r := range sb.files {
		c[path] = r.possible()
	}
	return c
}

func (sb *sandbox) set(began time.Time, c contents) {
	for path, values := range c {
		sb.files[path].set(began, values...)
	}
}

func (sb *sandbox) doubt(date time.Time, c contents) {
	for path, values := range c {
		sb.files[path].doubt(date, values...)
	}
}

// mayEnd allows for the end of its machine by that date, which takes its memory, and all its files if it isn't persistent.
func (sb *sandbox) mayEnd(date time.Time) {
	sb.files[inMemory].doubt(date, "")
	if !sb.ephemeral {
		return
	}
	for _, origin := range sb.origins {
		sb.doubt(date, origin)
	}
}

// observe takes a current description of the sandbox from the API.
func (sb *sandbox) observe(shown warren.Sandbox) error {
	f := shown.LastFailover
	if f.At.After(sb.lastFailover.At) {
		if !sb.failsOver {
			return fmt.Errorf("sandbox %s has no failover, and was failed over from node %s", sb, f.FromNode)
		}
		if f.CheckpointAt.Before(sb.checkpointAt) {
			return fmt.Errorf("sandbox %s went back to %s, though the API had reported a checkpoint of %s", sb, f.CheckpointAt, sb.checkpointAt)
		}
		sb.lastFailover = f
		for _, r := range sb.files {
			r.failOver(f)
		}
	}
	if shown.CheckpointAt.After(sb.checkpointAt) {
		sb.checkpointAt = shown.CheckpointAt
	}
	return nil
}

// snapshot is the model of one snapshot.
type snapshot struct {
	id       string
	contents contents
}

// model is what the cluster should hold, going by what the clients were told and by the faults that were injected.
type model struct {
	mu sync.Mutex
	// sandboxes has all that any machine has run, by id. order has those that were acknowledged, the oldest first.
	sandboxes map[string]*sandbox
	order     []*sandbox
	snapshots []snapshot
	// mayHaveStrays says that a create or a fork has failed, and so may have left sandboxes that no client knows of.
	mayHaveStrays bool
	// continuations has the serial number of the machine that resumed each saved memory.
	continuations map[int64]int64
	// values counts those that have been written.
	values int
}

func (m *model) init() {
	m.sandboxes = map[string]*sandbox{}
	m.continuations = map[int64]int64{}
}

func (m *model) locked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

// sandbox needs the lock.
func (m *model) sandbox(id string) *sandbox {
	if m.sandboxes[id] == nil {
		sb := &sandbox{id: id, files: map[string]*register{}}
		for _, path := range files {
			sb.files[path] = newRegister()
		}
		m.sandboxes[id] = sb
	}
	return m.sandboxes[id]
}

// add records a sandbox that an operation has made.
func (m *model) add(began time.Time, shown warren.Sandbox, c contents) *sandbox {
	m.mu.Lock()
	defer m.mu.Unlock()
	sb := m.sandbox(shown.ID)
	sb.exists = true
	sb.ephemeral = !shown.Persistent
	sb.failsOver = shown.FailoverCheckpointSeconds > 0
	sb.stopPauses = shown.PreserveMemoryOnStop
	sb.origins = []contents{c.withoutVolume()}
	if len(shown.Volumes) > 0 {
		sb.volume, sb.isFork = shown.Volumes[0].VolumeID, shown.ForkedFrom != ""
		sb.files[onVolume] = newRegister()
		sb.files[onVolume].set(began, "")
	}
	sb.set(began, c)
	m.order = append(m.order, sb)
	return sb
}

// all lists the sandboxes that exist, the oldest first.
func (m *model) all() []*sandbox {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(m.order), func(sb *sandbox) bool { return !sb.exists })
}

func (m *model) newValue() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.values++
	return fmt.Sprint("v", m.values)
}

// mayLoseUnsynced allows for a machine's end with no shutdown.
func (m *model) mayLoseUnsynced(vm *machinetest.VM) {
	id := vm.MachineID()
	kept := vm.OnDisk(unsynced)
	m.locked(func() { m.sandbox(id).files[unsynced].doubt(time.Now(), kept) })
}

func (m *model) mayLoseMemory(vm *machinetest.VM) {
	id := vm.MachineID()
	m.locked(func() { m.sandbox(id).mayEnd(time.Now()) })
}

// answered checks that no later machine has answered for the same sandbox.
func (m *model) answered(vm *machinetest.VM) error {
	id := vm.MachineID()
	m.mu.Lock()
	defer m.mu.Unlock()
	sb := m.sandbox(id)
	// A volume's helpers have no id.
	if id != "" && vm.Serial < sb.answering {
		return fmt.Errorf("machine %d answered for sandbox %s after the later machine %d had", vm.Serial, sb, sb.answering)
	}
	sb.answering = vm.Serial
	return nil
}

// resumed checks that no other machine has gone on from the same saved memory.
func (m *model) resumed(vm *machinetest.VM, memoryID int64) error {
	id := vm.MachineID()
	m.mu.Lock()
	defer m.mu.Unlock()
	if first, ok := m.continuations[memoryID]; ok {
		return fmt.Errorf("machines %d and %d both ran on from one saved memory of sandbox %.8s", first, vm.Serial, id)
	}
	m.continuations[memoryID] = vm.Serial
	return nil
}

// settled compares the model with a list of all sandboxes, from a moment when no request can take effect any more.
// It returns those that failed operations have left.
func (m *model) settled(listed []warren.Sandbox) (strays []string, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	found := map[*sandbox]bool{}
	for _, shown := range listed {
		sb := m.sandbox(shown.ID)
		found[sb] = true
		switch {
		case sb.exists:
			if err := sb.observe(shown); err != nil {
				return nil, err
			}
		case sb.mayBeDeleted:
			return nil, fmt.Errorf("sandbox %s is %s after its delete", sb, shown.Status)
		case m.mayHaveStrays:
			strays = append(strays, shown.ID)
		default:
			return nil, fmt.Errorf("nobody made sandbox %s", sb)
		}
	}
	for _, sb := range m.order {
		if sb.exists && !found[sb] && !sb.mayBeDeleted {
			return nil, fmt.Errorf("sandbox %s is gone, and nobody deleted it", sb)
		}
		sb.exists = found[sb]
		sb.mayBeDeleted = !sb.exists
		for _, r := range sb.files {
			r.known = r.possible()
			clear(r.doubts)
		}
	}
	m.mayHaveStrays = false
	return strays, nil
}
