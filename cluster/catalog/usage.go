package catalog

import (
	"cmp"

	"github.com/warren-sandbox/warren"
)

// This file says what each record counts as. Commands in the log are judged by it, so it changes only with the format's version.

func plus(u, more warren.Usage, times int64) warren.Usage {
	return warren.Usage{
		Sandboxes: u.Sandboxes + times*more.Sandboxes, VCPUs: u.VCPUs + times*more.VCPUs,
		MemBytes: u.MemBytes + times*more.MemBytes, FSCapacityBytes: u.FSCapacityBytes + times*more.FSCapacityBytes,
	}
}

func storage(bytes int64) warren.Usage { return warren.Usage{FSCapacityBytes: bytes} }

// MachineUsage is what count running machines of a shape take, with the storage for their memory.
func MachineUsage(shape warren.Shape, count int) warren.Usage {
	each := warren.Usage{
		Sandboxes:       1,
		VCPUs:           int64(shape.VCPUs),
		MemBytes:        shape.MemBytes,
		FSCapacityBytes: shape.FSCapacityBytes + shape.MemBytes,
	}
	return plus(warren.Usage{}, each, int64(count))
}

func (s StoredSandbox) counts() bool { return s.ID != "" && s.Status != warren.SandboxDeleting }

// runs is true of a sandbox that is being paused or moved too, since it runs on if that fails.
func (s StoredSandbox) runs() bool {
	return s.counts() && (s.Status == warren.SandboxProvisioning || s.Status == warren.SandboxReady || s.Pausing || s.Migrating)
}

// usage is all of a sandbox but its memoryStorage.
func (s StoredSandbox) usage() (u warren.Usage) {
	if s.counts() {
		u.Sandboxes, u.FSCapacityBytes = 1, s.FSCapacityBytes
	}
	if s.runs() {
		u.VCPUs, u.MemBytes = int64(max(s.VCPUs, s.AllocatedShape.VCPUs)), max(s.MemBytes, s.AllocatedShape.MemBytes)
	}
	return u
}

// memoryStorage is the room for a sandbox's saved memory. One that runs already has it, so a pause never needs more.
func (s StoredSandbox) memoryStorage() int64 {
	switch {
	case s.runs():
		return s.usage().MemBytes
	case s.counts() && s.SavedMemory != "":
		return cmp.Or(s.AllocatedShape.MemBytes, s.MemBytes)
	}
	return 0
}

// capturedBytes is what a snapshot holds besides its image.
func (s Snapshot) capturedBytes() int64 {
	if s.Capture == "" {
		return 0
	}
	return cmp.Or(s.DiskBytes, s.FSUsedBytes) + s.MemorySnapshotSizeBytes
}

// ImageBytes is the size of a snapshot's image. It is zero for a capture that doesn't tell that from its disk.
func (s Snapshot) ImageBytes() int64 {
	if s.Image == "" || s.Capture != "" && s.DiskBytes == 0 {
		return 0
	}
	return s.FSUsedBytes - s.DiskBytes
}

// accounts has what each user has, by kind, so that no commit has to add up their records.
type accounts struct {
	byUser map[string]map[warren.UsageKind]warren.Usage
	// images has what each image takes outside packs.
	images  map[userImage]imageSizes
	packs   map[userPack]*packAccount
	volumes map[volumeVersion]imageSizes
}

type userImage struct{ user, image string }

// imageSizes counts a user's snapshots of one image by the size that they give it, which depends on how it was measured.
type imageSizes map[int64]int64

// largest is what the image counts as.
func (sizes imageSizes) largest() (most int64) {
	for size := range sizes {
		most = max(most, size)
	}
	return most
}

func (sizes imageSizes) count(size, times int64) {
	sizes[size] += times
	if sizes[size] == 0 {
		delete(sizes, size)
	}
}

// countSize counts a size among those of a key, and returns how much their largest has grown.
func countSize[K comparable](all map[K]imageSizes, key K, size, times int64) (grown int64) {
	if all[key] == nil {
		all[key] = imageSizes{}
	}
	sizes := all[key]
	before := sizes.largest()
	sizes.count(size, times)
	if len(sizes) == 0 {
		delete(all, key)
	}
	return sizes.largest() - before
}

func addTo[K comparable](sums map[K]warren.Usage, key K, u warren.Usage, times int64) {
	sums[key] = plus(sums[key], u, times)
	if sums[key] == (warren.Usage{}) {
		delete(sums, key)
	}
}

func (a *accounts) add(user string, kind warren.UsageKind, u warren.Usage, times int64) {
	if a.byUser[user] == nil {
		a.byUser[user] = map[warren.UsageKind]warren.Usage{}
	}
	addTo(a.byUser[user], kind, u, times)
	if len(a.byUser[user]) == 0 {
		delete(a.byUser, user)
	}
}

// rank orders the kinds. One gives way to all of a lower rank.
func rank(kind warren.UsageKind) int {
	switch kind {
	case warren.UsagePools:
		return 1
	case warren.UsageSteps:
		return 2
	default:
		return 0
	}
}

// against adds up what a user has that doesn't give way to a kind.
func (a *accounts) against(user string, kind warren.UsageKind) (sum warren.Usage) {
	for other, u := range a.byUser[user] {
		if rank(other) <= rank(kind) {
			sum = plus(sum, u, 1)
		}
	}
	return sum
}

func (a *accounts) countSnapshot(snap Snapshot, times int64) {
	a.add(snap.CreatedBy, warren.UsageSnapshots, storage(snap.capturedBytes()), times)
	if snap.ImageBytes() == 0 {
		return
	}
	grown := countSize(a.images, userImage{snap.CreatedBy, snap.Image}, snap.unpackedBytes(), times)
	for _, share := range snap.Packs {
		grown += a.countPack(snap, share, times)
	}
	a.add(snap.CreatedBy, warren.UsageSnapshots, storage(grown), 1)
}

// growth is how much more storage a user has once a snapshot has changed from old, which is zero for a new one.
func (a *accounts) growth(old, snap Snapshot) int64 {
	return snap.capturedBytes() - old.capturedBytes() + a.imageGrowth(snap.CreatedBy, snap)
}

func (a *accounts) imageGrowth(user string, snap Snapshot) int64 {
	if snap.ImageBytes() == 0 {
		return 0
	}
	growth := max(snap.unpackedBytes()-a.images[userImage{user, snap.Image}].largest(), 0)
	for _, share := range snap.Packs {
		growth += a.packs[userPack{user, share.Pack}].growth(snap.Image, share)
	}
	return growth
}

func (s *state) countSandbox(sb StoredSandbox, times int64) {
	addTo(s.used, sb.CreatedBy, sb.usage(), times)
	addTo(s.load, sb.Node, sb.usage(), times)
	s.accounts.add(sb.CreatedBy, warren.UsageSandboxes, sb.usage(), times)
	s.accounts.add(sb.CreatedBy, warren.UsageSavedMemory, storage(sb.memoryStorage()), times)
	s.accounts.countReader(sb, times)
}

// recount derives the sums from the tables, and has the tables keep them up to date.
func (s *state) recount() {
	s.used, s.load = map[string]warren.Usage{}, map[string]warren.Usage{}
	s.accounts = accounts{
		byUser: map[string]map[warren.UsageKind]warren.Usage{}, images: map[userImage]imageSizes{}, packs: map[userPack]*packAccount{},
		volumes: map[volumeVersion]imageSizes{},
	}
	s.packHolders = packHolders{}
	countWith(s.sandboxes, s.countSandbox)
	countWith(s.snapshots, func(snap Snapshot, times int64) {
		s.accounts.countSnapshot(snap, times)
		s.packHolders.count(snap, times)
	})
	countWith(s.interpreters, func(i Interpreter, times int64) {
		s.accounts.add(i.CreatedBy, warren.UsageInterpreters, storage(i.StateBytes), times)
	})
	countWith(s.volumes, s.accounts.countVolume)
	countWith(s.reservations, func(r Reservation, times int64) { s.accounts.add(r.User, r.Kind, r.Usage, times) })
}

func countWith[T record[T]](t *table[T], count func(T, int64)) {
	t.count = count
	for _, row := range t.rows {
		count(row, 1)
	}
}
