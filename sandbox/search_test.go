package sandbox

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
)

// search visits every state that one kind of sandbox can reach on two nodes, with any requests and faults between any
// two steps. The nodes do what [Next] says, and the record changes only by [Apply].
type search struct {
	t    *testing.T
	spec Spec
	// cameFrom has each state that was reached, with the way there.
	cameFrom map[world]origin
	queue    []world
	// settles has the states from which the nodes are known to come to rest.
	settles map[world]bool
	// made has each event that was applied, with the state that it led to.
	made map[arrival]bool
	// at is the state that is being left.
	at world
}

const maxStates = 1_000_000

type origin struct {
	from *world
	by   string
}

type arrival struct {
	event reflect.Type
	to    State
}

func TestNoReachableStateLosesWritesLeaksOrHasTwoOwners(t *testing.T) {
	made := map[arrival]bool{}
	for name, spec := range map[string]Spec{
		"persistent":     {Persistent: true},
		"not persistent": {},
		"with failover":  {Persistent: true, FailoverCheckpointSeconds: 1, PreserveMemoryOnStop: true},
		"with storage":   {Volumes: []Volume{{}}, Mounts: &Mounts{}},
	} {
		spec.IdleTTLSeconds, spec.DeleteAfterStopSeconds = 1, 1
		t.Run(name, func(t *testing.T) {
			s := &search{t: t, spec: spec, cameFrom: map[world]origin{}, settles: map[world]bool{}, made: made}
			s.run()
		})
	}

	// These come only of a restored backup, or of a commit whose outcome is unknown. The model has neither.
	made[arrival{reflect.TypeFor[FoundAfterBackup](), StateStopped}] = true
	made[arrival{reflect.TypeFor[FoundAfterBackup](), StateFailed}] = true
	made[arrival{reflect.TypeFor[ThawFailed](), StateResumeFailed}] = true
	made[arrival{reflect.TypeFor[MachineEnded](), StatePaused}] = true
	for _, row := range table {
		for _, to := range row.to {
			if !made[arrival{reflect.TypeOf(row.event), to}] {
				t.Errorf("the table lets %T lead to %v, and it never does", row.event, to)
			}
		}
	}
}

func (s *search) run() {
	first := world{record: factsOf(New("id", s.spec, "a", "user", time.Time{}))}
	s.cameFrom[first] = origin{}
	s.queue = []world{first}
	for len(s.queue) > 0 {
		s.at, s.queue = s.queue[0], s.queue[1:]
		s.check()
		s.explore()
		if len(s.cameFrom) > maxStates {
			s.failf("there are over %d states, so something grows without bound", maxStates)
		}
	}
	s.t.Logf("%d states", len(s.cameFrom))
}

func (s *search) failf(format string, args ...any) {
	s.t.Helper()
	var steps []string
	for o := s.cameFrom[s.at]; o.from != nil; o = s.cameFrom[*o.from] {
		steps = append(steps, o.by)
	}
	slices.Reverse(steps)
	s.t.Fatalf("%s\nin %v\nafter:\n  %s", fmt.Sprintf(format, args...), s.at, strings.Join(steps, "\n  "))
}

// apply commits an event. It reports false if that is refused, as a user would be told.
func (s *search) apply(w *world, event Event) bool {
	before := w.record.expand(s.spec)
	if !before.Exists() {
		return false
	}
	if e, ok := event.(TimedOut); ok {
		before.Timeout = warren.Timeout{Action: timeouts[e], At: e.At}
	}
	after, err := Apply(before, event, time.Time{})
	if err != nil {
		if !isRefusal(err) {
			s.failf("%v", err)
		}
		return false
	}
	if after.Node != before.Node && !before.MayChangeOwner(w.nodes[w.record.node].cutOff) {
		s.failf("%T gives away a sandbox that the catalog wouldn't", event)
	}
	if after.Resting() != (after.StoppedAt != nil) {
		s.failf("after %T it is %v, and stopped at %v", event, after.State, after.StoppedAt)
	}
	s.made[arrival{reflect.TypeOf(event), after.State}] = true
	w.record = factsOf(after)
	return true
}

// hasEffects reports whether a node's machine runs, and the node lets it reach the world.
// It leaves out a machine that is finishing its shutdown for a sandbox that keeps nothing.
func (s *search) hasEffects(w *world, i int) bool {
	n, believed := w.nodes[i], w.seenBy(i).expand(s.spec)
	runs := n.vm.epoch != 0 && !n.vm.ended && !n.vm.frozen && !n.vm.stalled
	leased := !n.cutOff || !s.spec.HasFailover()
	admitted := !believed.NeverStarted() && !believed.Empty() && !believed.Contents.Remote
	return runs && leased && admitted && believed.Node == names[i]
}

func (s *search) check() {
	w := &s.at
	r := w.record.expand(s.spec)
	if s.hasEffects(w, 0) && s.hasEffects(w, 1) {
		s.failf("two machines have effects")
	}
	if r.Resting() && (r.Desired == WantPaused) != (r.Paused() || r.Phase == Pausing) {
		s.failf("what is wanted and what is kept don't agree")
	}
	if r.Migrating() && !r.Resting() {
		s.failf("it is migrating, and not at rest")
	}
	owner := w.nodes[0]
	if r.Ready() && owner.vm.epoch == w.record.epoch && s.hasEffects(w, 0) {
		s.checkHolds("its machine", capture{owner.disk, owner.vm.memory})
	}
	if r.InSync() && !r.Deleting() {
		s.checkHolds("its up-to-date replica", w.record.replicas[0].capture)
	}
	s.checkSettles()
}

func (s *search) checkHolds(what string, c capture) {
	if s.at.owesDisk && c.disk != latest || s.at.owesMemory && c.memory != latest {
		s.failf("%s has lost writes", what)
	}
}

// checkSettles lets the nodes work with no more faults or requests, and checks where that ends.
func (s *search) checkSettles() {
	w := s.at
	for i := range w.nodes {
		w.nodes[i].cutOff, w.nodes[i].belief, w.nodes[i].vm.stalled = false, facts{}, false
	}
	var path []world
	for !s.settles[w] {
		if path = append(path, w); len(path) > 30 {
			s.failf("the nodes never come to rest, and reach %v", w)
		}
		s.step(&w, 0, false)
		s.step(&w, 1, false)
		if w.normalize(); w == path[len(path)-1] {
			s.checkSettled(w)
			break
		}
	}
	for _, passed := range path {
		s.settles[passed] = true
	}
}

func (s *search) checkSettled(w world) {
	r, owner := w.record.expand(s.spec), w.nodes[0]
	switch {
	case w.nodes[1] != node{}, !r.Exists() && owner != node{}:
		s.failf("a node keeps something of a sandbox that it doesn't own: %v", w)
	case !r.Exists():
	case !slices.Contains(atRest, r.State) && r.State != StateRunning:
		s.failf("it settles as %v", r.State)
	case r.Ready() != (owner.vm.epoch == w.record.epoch) || !r.Ready() && owner.vm != vm{} || owner.vm.frozen:
		s.failf("it settles with the wrong machine: %v", w)
	case r.Resting() && r.Contents.UnsavedVolumes:
		s.failf("it settles with its volumes unsaved: %v", w)
	case r.Paused() != (owner.saved != capture{}):
		s.failf("it settles with the wrong saved memory: %v", w)
	case w.owesDisk && max(owner.disk, owner.saved.disk) != latest, w.owesMemory && max(owner.vm.memory, owner.saved.memory) != latest:
		s.failf("it settles without its writes: %v", w)
	}
}

// explore queues each state that can follow the present one.
func (s *search) explore() {
	from := new(s.at)
	try := func(by string, change func(*world) bool) {
		w := s.at
		if !change(&w) {
			return
		}
		w.normalize()
		if _, seen := s.cameFrom[w]; !seen {
			s.cameFrom[w] = origin{from, by}
			s.queue = append(s.queue, w)
		}
	}
	for i, role := range []string{"the owner", "the other node"} {
		try(role+" takes a step", func(w *world) bool { return s.step(w, i, false) })
		try(role+" takes a step that fails", func(w *world) bool { return s.step(w, i, true) })
		try(role+"'s machine writes", func(w *world) bool { return s.write(w, i) })
		try(role+" is cut off, or comes back", func(w *world) bool { return s.partition(w, i) })
	}
	try("the other node fetches the newest replica", s.replicate)
	for _, event := range []HandOver{{}, {Resume: true}, {StaySuspended: true}} {
		try("a hand-over", func(w *world) bool {
			event.To, event.Epoch = "b", uint64(w.record.epoch)
			fetched := !w.record.expand(s.spec).InSync() || w.record.replicas[0].heldBy[1]
			return fetched && !w.nodes[1].cutOff && s.apply(w, event)
		})
	}
	if s.at.nodes[1] != (node{}) {
		// What follows involves only the owner. So it can wait until the former owner has cleared up, and leads to the same states.
		return
	}
	try("the owner restarts", s.restart)
	try("the machine ends", func(w *world) bool { return s.kill(w, vm{epoch: w.nodes[0].vm.epoch, ended: true}) })
	try("the owner's host restarts", func(w *world) bool { return s.kill(w, vm{}) && s.restart(w) })
	try("the machine stalls, or runs again", func(w *world) bool {
		m := &w.nodes[0].vm
		m.stalled = !m.stalled
		return m.epoch != 0 && !m.ended
	})
	try("a failover", func(w *world) bool { return s.failOver(w, false) })
	try("a failover that resumes", func(w *world) bool { return s.failOver(w, true) })
	for _, order := range []Order{OrderHalt, OrderShutDown} {
		try(string(order), func(w *world) bool { return s.giveOrder(w, order) })
	}
	for name, event := range requests {
		try(name, func(w *world) bool { return s.request(w, event) })
	}
}

var requests = map[string]Event{
	"start": Start{}, "boot": Start{DropMemory: true}, "wake": Wake{}, "stop": Stop{}, "shut down": Stop{DropMemory: true},
	"pause": Pause{}, "suspend": Suspend{}, "delete": Delete{}, "restore": Restore{},
	"begin a migration": BeginMigration{To: "b"}, "abort a migration": AbortMigration{},
	"idleness": WentIdle{TTLSeconds: 1}, "expiry": Expired{AfterSeconds: 1},
	"a timeout that deletes": timedOut(1), "a timeout that pauses": timedOut(2), "a timeout that stops": timedOut(3),
}

// timeouts lets any kind of timeout come in any state, so that the model needs no clock.
var timeouts = map[TimedOut]warren.TimeoutAction{
	timedOut(1): warren.TimeoutDelete, timedOut(2): warren.TimeoutPause, timedOut(3): warren.TimeoutStop,
}

func timedOut(at int64) TimedOut { return TimedOut{At: time.Unix(at, 0)} }

// request commits a request through the owner, and gives up what that is allowed to lose.
func (s *search) request(w *world, event Event) bool {
	owner := w.nodes[0]
	if owner.cutOff || owner.order != "" {
		return false
	}
	_, restores := event.(Restore)
	if restores {
		if owner.pending != (pending{}) {
			// The worker makes this commit itself.
			return false
		}
		event = Restore{Spec: s.spec}
	}
	before := w.record.expand(s.spec)
	if !s.apply(w, event) {
		return false
	}
	mayDropMemory := false
	switch e := event.(type) {
	case Stop:
		// A stop leaves alone what its user has paused.
		userPaused := before.Desired == WantPaused && before.Reason != ForIdleness && s.spec.Persistent
		finished := before.Paused() && userPaused
		mayDropMemory = e.DropMemory && !finished || !s.spec.PreserveMemoryOnStop && !userPaused
	case TimedOut:
		mayDropMemory = timeouts[e] == warren.TimeoutStop
	case Start:
		mayDropMemory = e.DropMemory
	}
	if restores || w.record.Deleting() {
		w.owesDisk, w.owesMemory = false, false
	} else if mayDropMemory && !w.record.expand(s.spec).HasProcesses() {
		s.forfeitMemory(w)
	}
	return true
}

func (s *search) forfeitMemory(w *world) {
	w.owesMemory = false
	w.owesDisk = w.owesDisk && s.spec.Persistent
}

func (s *search) giveOrder(w *world, order Order) bool {
	n := &w.nodes[0]
	if !n.cutOff || n.order != "" || !n.belief.expand(s.spec).TakesOrders() || n.belief.node != 0 {
		return false
	}
	if n.order = order; order == OrderShutDown {
		s.forfeitMemory(w)
	}
	return true
}

// write changes the disk and the memory of a machine that has effects.
func (s *search) write(w *world, i int) bool {
	n, believed := &w.nodes[i], w.seenBy(i)
	r := believed.expand(s.spec)
	if !s.hasEffects(w, i) || n.vm.mounting || n.vm.epoch != believed.epoch || w.record.Deleting() || w.record.Desired == "" {
		return false
	}
	w.makeAllStale()
	n.disk, n.vm.memory = latest, latest
	w.owesMemory = r.HasProcesses() && n.order != OrderShutDown
	w.owesDisk = r.Contents.Disk || w.owesMemory
	return true
}

// kill replaces the owner's machine by what a fault leaves of it.
func (s *search) kill(w *world, left vm) bool {
	n := &w.nodes[0]
	if n.vm.epoch == 0 {
		return false
	}
	n.vm = left
	if w.record.memory == (capture{}) && n.pending.action != SaveMachine || n.pending.action == StartMachine {
		s.forfeitMemory(w)
	}
	return true
}

// restart drops what the owner had only in its process, and adopts the rest.
func (s *search) restart(w *world) bool {
	n := &w.nodes[0]
	if n.cutOff || w.record.Desired == "" {
		return false
	}
	n.pending = pending{}
	if n.vm.ended || w.record.State == StateStarting && n.vm.epoch == w.record.epoch {
		n.vm = vm{}
	}
	if w.record.memory == (capture{}) {
		n.saved = capture{}
		if n.vm.epoch == 0 {
			s.forfeitMemory(w)
		}
	}
	return true
}

func (s *search) partition(w *world, i int) bool {
	n := &w.nodes[i]
	if n.cutOff {
		n.cutOff, n.belief = false, facts{}
		return true
	}
	n.cutOff, n.belief = true, w.record
	// Only an owner is ever cut off, and the catalog keeps its quorum.
	return i == 0 && !w.nodes[1].cutOff && w.record.Desired != ""
}

func (s *search) replicate(w *world) bool {
	newest := w.record.replicas[0]
	if newest.disk == absent || newest.heldBy[1] || w.nodes[0].cutOff || w.nodes[1].cutOff {
		return false
	}
	return s.apply(w, HoldersChanged{Digest: newest.digest(), Node: "b", Holders: names})
}

// failOver does what the leader does for a lost owner. The checkpoint becomes all that is owed.
func (s *search) failOver(w *world, resume bool) bool {
	checkpoint, exists := w.record.checkpoint()
	if !exists || !s.spec.HasFailover() || !w.nodes[0].cutOff || checkpoint.upToDate || w.record.Deleting() {
		return false
	}
	w.makeAllStale()
	checkpoint.disk = latest
	if checkpoint.memory != absent {
		checkpoint.memory = latest
	}
	w.owesDisk, w.owesMemory = true, checkpoint.memory != absent
	return s.apply(w, FailOver{To: "b", Checkpoint: checkpoint.expand(), Resume: resume})
}

func isRefusal(err error) bool {
	return errors.Is(err, warren.ErrConflict) || errors.Is(err, warren.ErrNotFound)
}
