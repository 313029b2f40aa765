package diskguard

// levels are the marks, in free bytes, at which the guard acts.
type levels struct {
	// floor is --min-free-disk. The free space above it is the headroom.
	floor int64
	// window is the headroom under which what each machine takes is counted.
	window int64
	// bottom is where any write might fail before the next look.
	bottom int64
}

const (
	// leastFloor protects guests from a full disk even if the operator asks for no floor.
	leastFloor = 32 << 20

	leastWindow, mostWindow = 128 << 20, 1 << 30
	mostBottom              = 128 << 20
)

func levelsFor(floor int64) levels {
	floor = max(floor, leastFloor)
	return levels{floor: floor, window: min(max(2*floor, leastWindow), mostWindow), bottom: min(floor/4, mostBottom)}
}

// ample reports whether so much is free that nothing is counted.
func (l levels) ample(free int64) bool { return free-l.floor >= l.window }

// safe reports whether machines that were held for a disk with nothing left may run again.
func (l levels) safe(free int64) bool { return free >= 2*l.bottom }

// grace is what a machine may take beyond its share. It lets those that write little go on
// when another has used up the headroom, and it shrinks so that they never reach the bottom.
func (l levels) grace(free int64) int64 { return max(min((free-l.bottom)/8, l.window/16), 0) }

// account is what one machine has taken since the disk stopped being ample.
//
// Its share is as much as the headroom that is left. So a machine that writes without
// end gets half of the window, a second gets a quarter, and some is always left for the
// rest. Switches share their buffers between ports in the same way.
type account struct {
	// taken is all of it. rewritten is the part that its files' sizes don't show,
	// and excess the part that it took while it was over its share.
	taken, rewritten, excess int64
	// favoured lets it take everything down to the floor.
	favoured bool
	// forgiven says that it has had its one second grace.
	forgiven bool
	// waitsForRoom says that a write that finds the disk full does it no harm.
	waitsForRoom bool

	// greedy and starved are the two reasons to hold it: it took too much, or nothing is left.
	greedy, starved bool
}

func (a *account) held() bool { return a.greedy || a.starved }

// judge adds what the machine took since the last time, which may be negative, and decides whether it is held.
func (a *account) judge(l levels, free, grew int64) {
	if l.ample(free) {
		*a = account{favoured: a.favoured, waitsForRoom: a.waitsForRoom}
		return
	}
	headroom := max(free-l.floor, 0)
	a.taken = max(a.taken+grew, 0)
	overShare := a.taken - headroom
	a.excess = max(min(a.excess+grew, overShare), 0)

	switch {
	case overShare <= 0:
		a.greedy, a.forgiven = false, false
	case a.favoured && headroom > 0:
		a.greedy = false
	case grew > 0 && a.excess > l.grace(free):
		a.greedy = true
	}

	switch {
	case a.waitsForRoom || l.safe(free):
		a.starved = false
	case free < l.bottom:
		a.starved = true
	}
}

// favour is for a machine that has to flush its writes and end. Under the floor it gets
// a second grace, but only once, or repeated tries to pause would use up the disk.
func (a *account) favour(l levels, free int64) {
	a.favoured = true
	if a.greedy && free <= l.floor && !a.forgiven {
		a.greedy, a.forgiven, a.excess = false, true, 0
	}
}

// inherit is for a machine that an earlier guard held. It stays so until some space is freed.
func (a *account) inherit(l levels, free int64) {
	a.excess = l.window / 16
	a.taken = max(free-l.floor, 0) + a.excess
	a.greedy = true
}

// usage is a machine's two counters, or the change in them.
type usage struct {
	// allocated is the space that its files take, and written what its process has written to any file.
	allocated, written int64
}

// apportion returns what each machine took while the free space fell by drop, and the
// node itself wrote own bytes.
//
// A file doesn't grow when blocks that it shares are rewritten, and a hypervisor may write
// to a file that has no name. So what the files' growth doesn't explain is put down to those
// that wrote more than they grew. It is given back when space returns unexplained, as it
// does on btrfs soon after a block is rewritten.
func apportion(accounts []*account, changes []usage, drop, own int64) []int64 {
	unexplained := drop
	for _, change := range changes {
		unexplained -= change.allocated
	}
	if unexplained > 0 {
		unexplained = max(unexplained-own, 0)
	}

	weights := make([]int64, len(changes))
	var total int64
	for i, change := range changes {
		weights[i] = accounts[i].rewritten
		if unexplained > 0 {
			weights[i] = max(change.written-max(change.allocated, 0), 0)
		}
		total += weights[i]
	}

	var part float64
	if total > 0 {
		part = max(min(float64(unexplained)/float64(total), 1), -1)
	}
	grew := make([]int64, len(changes))
	for i, change := range changes {
		rewritten := int64(part * float64(weights[i]))
		accounts[i].rewritten += rewritten
		grew[i] = change.allocated + rewritten
	}
	return grew
}
