package sandbox

// This file is the model's worker: what each action does to a node, as package reconcile has it.

// step has a node commit what it has done, or else take its next action, which may fail. It reports false if it can't.
func (s *search) step(w *world, i int, fails bool) bool {
	n := &w.nodes[i]
	if n.pending != (pending{}) {
		return !fails && !n.cutOff && s.commit(w, i)
	}
	believed := w.seenBy(i)
	action := Next(believed.expand(s.spec), s.observe(w, i))
	later := pending{action: action, seen: believed.State, epoch: believed.epoch}
	if fails {
		return s.fail(w, n, later)
	}
	switch action {
	case Wait, WatchForExpiry, WatchForIdleness:
	case StartMachine:
		s.startMachine(n, believed, later)
	case ThawMachine:
		n.vm.frozen = false
	case AwaitMounts:
		n.vm.mounting = false
	case HaltMachine:
		n.vm.frozen = true
	case SaveMachine:
		if n.vm.stalled {
			return s.fail(w, n, later)
		}
		n.vm.frozen = true
		n.saved = capture{n.disk, n.vm.memory}
		n.pending = later
	case ShutDownMachine, TearDownMachine, ReportExit:
		n.vm = vm{}
		if !s.spec.Persistent {
			n.disk = absent
		}
		if action == ReportExit {
			n.pending = later
		}
	case DestroyMachine:
		n.vm = vm{}
	case FetchFiles:
		n.disk, n.saved = believed.replicas[0].disk, believed.memory
		n.pending = later
	case MakeReplica:
		later.made = s.captureForReplica(n, believed)
		n.pending = later
	case DropSavedMemory:
		n.saved = capture{}
		if !s.spec.Persistent {
			n.disk = absent
		}
	case RemoveSandbox:
		n.vm, n.disk, n.saved, n.order = vm{}, absent, capture{}, ""
		n.pending = later
	case RemoveOrphan:
		n.vm, n.disk, n.saved, n.order = vm{}, absent, capture{}, ""
	default:
		n.pending = later
	}
	return true
}

func (s *search) observe(w *world, i int) Observed {
	n, believed := w.nodes[i], w.seenBy(i)
	r := believed.expand(s.spec)
	o := Observed{Node: names[i], Disk: n.disk != absent, SavedMemory: n.saved != capture{}}
	if r.Exists() {
		_, o.Checkpoint = believed.checkpoint()
	}
	if n.order != "" {
		o.Orders = Orders{n.order}
	}
	if n.vm.epoch == 0 {
		o.ReplicaDue = !r.InSync() && !r.Empty()
		return o
	}
	o.Machine = &Machine{Epoch: uint64(n.vm.epoch), Ended: n.vm.ended, Frozen: n.vm.frozen, Stalled: n.vm.stalled, StallReported: true}
	o.Machine.Mounting = n.vm.mounting
	// A checkpoint is due once the last has reached the other node, and the machine has written since.
	newest := believed.replicas[0]
	behind := newest.heldBy[1-i] && newest.capture != capture{n.disk, n.vm.memory}
	o.ReplicaDue = s.spec.HasFailover() && !n.cutOff && (newest.disk == absent || behind)
	return o
}

func (s *search) startMachine(n *node, believed facts, later pending) {
	n.vm = vm{epoch: believed.epoch, memory: stale}
	switch {
	case believed.memory != capture{}:
		n.disk, n.vm.memory, n.vm.frozen = n.saved.disk, n.saved.memory, true
		n.pending = later
	case believed.disk:
		n.saved = capture{}
	default:
		n.disk, n.saved = stale, capture{}
		n.vm.mounting = s.spec.Mounts != nil
	}
}

func (s *search) captureForReplica(n *node, believed facts) capture {
	if believed.memory != (capture{}) {
		return n.saved
	}
	return capture{n.disk, n.vm.memory}
}

// fail is an action that goes wrong. Most are only tried again, and so add no state.
func (s *search) fail(w *world, n *node, tried pending) bool {
	switch tried.action {
	case StartMachine, FetchFiles:
		tried.action = startFailed
	case SaveMachine:
		tried.action = pauseFailed
	case AwaitMounts:
		tried.action = mountFailed
	case ThawMachine:
		if n.cutOff || n.vm.epoch != w.record.epoch {
			return false
		}
		tried.action = thawFailed
		n.vm = vm{}
		s.forfeitMemory(w)
	default:
		return false
	}
	n.pending = tried
	return true
}

const (
	startFailed Action = "report that the start failed"
	pauseFailed Action = "report that the pause failed"
	thawFailed  Action = "report that the thaw failed"
	mountFailed Action = "report that a mount failed"
)

var reports = map[Action]Event{
	StartMachine:           Started{},
	ReportStarted:          Started{},
	ReportExit:             MachineEnded{},
	ReportMachineMissing:   MachineEnded{},
	ReportPauseInterrupted: PauseInterrupted{},
	ReportStall:            MachineStalled{},
	ReportStallEnded:       StallEnded{},
	ReportFilesMissing:     FilesMissing{},
	ReportReplicasStale:    ReplicasStale{},
	FetchFiles:             Fetched{},
	startFailed:            StartFailed{},
	pauseFailed:            PauseFailed{},
	thawFailed:             ThawFailed{},
	mountFailed:            MountFailed{},
	SaveVolumes:            VolumesSaved{},
}

// commit reports a node's pending event, unless that has been overtaken, and clears up as the worker does.
func (s *search) commit(w *world, i int) bool {
	n := &w.nodes[i]
	p := n.pending
	n.pending = pending{}
	seen := Lifecycle{State: p.seen, Epoch: uint64(p.epoch)}
	current := !w.record.expand(s.spec).Overtaken(seen)
	switch {
	case p.action == RemoveSandbox:
		w.record = facts{}
	case p.action == CommitOrders:
		s.apply(w, Orders{n.order})
		n.order = ""
	case current:
		s.apply(w, s.eventFor(w, i, p))
	}

	paused := w.record.memory != capture{}
	switch {
	case p.action == SaveMachine && !paused:
		n.saved = capture{}
		if n.vm.ended {
			s.forfeitMemory(w)
		}
	case p.action == StartMachine && (paused || w.record.epoch != p.epoch):
		n.vm = vm{}
	case p.action == StartMachine:
		n.saved = capture{}
	}
	return true
}

func (s *search) eventFor(w *world, i int, p pending) Event {
	checkpoint, _ := w.record.checkpoint()
	switch p.action {
	case SaveMachine:
		return MemorySaved{Digest: w.nodes[i].saved.digest()}
	case MakeReplica:
		made := replica{capture: p.made, upToDate: !p.seen.Ready()}
		made.heldBy[i] = true
		return Replicated{Replica: made.expand(), Checkpoint: checkpoint.expand()}
	}
	if reports[p.action] == nil {
		s.failf("the model has no fault that should lead a node to %s", p.action)
	}
	return reports[p.action]
}
