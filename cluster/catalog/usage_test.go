package catalog

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// commit applies a command of that version, and returns the verdict.
func commit(t *testing.T, s *state, version int, cmd command) error {
	t.Helper()
	cmd.Version = version
	data, err := json.Marshal(cmd)
	testenv.Must(t, err)
	verdict, _ := s.Apply(&raft.Log{Index: s.index + 1, Data: data}).(error)
	testenv.Must(t, s.broken)
	return verdict
}

func storageQuota(user string, bytes int64) *Quota {
	return &Quota{user, warren.QuotaLimits{FSCapacityBytes: &bytes}}
}

func imageSnapshot(id, user, image string, bytes int64) Snapshot {
	return Snapshot{Snapshot: warren.Snapshot{ID: id, Name: id, CreatedBy: user, FSUsedBytes: bytes}, Image: image}
}

// storedBy adds up from the records all of a user's storage that doesn't give way.
func storedBy(s *state, user string) (bytes int64) {
	for _, sb := range s.sandboxes.rows {
		if sb.CreatedBy == user {
			bytes += sb.FSCapacityBytes
		}
		if sb.CreatedBy == user && (sb.Status == warren.SandboxReady || sb.SavedMemory != "") {
			bytes += sb.MemBytes
		}
	}
	images := map[string]int64{}
	for _, snap := range s.snapshots.rows {
		if snap.CreatedBy == user {
			images[snap.Image] = max(images[snap.Image], snap.FSUsedBytes-snap.DiskBytes)
			bytes += snap.DiskBytes + snap.MemorySnapshotSizeBytes
		}
	}
	for _, size := range images {
		bytes += size
	}
	for _, i := range s.interpreters.rows {
		if i.CreatedBy == user {
			bytes += i.StateBytes
		}
	}
	for _, r := range s.reservations.rows {
		if r.User == user && r.Kind == warren.UsageBuilds {
			bytes += r.Usage.FSCapacityBytes
		}
	}
	return bytes
}

func TestNoOrderOfChangesStoresMoreThanAQuotaOrRefusesAPause(t *testing.T) {
	const limit = 60
	s, random := newState(), rand.New(rand.NewPCG(3, 4))
	testenv.Must(t, commit(t, s, 8, command{PutQuota: storageQuota(warren.EveryUser, limit)}))
	testenv.Must(t, commit(t, s, 8, command{PutSnapshot: new(imageSnapshot("s", SystemUser, "default", 10*limit))}))
	size := func() int64 { return 1 + random.Int64N(9) }
	refusals := map[int]int{}
	for step := range 6000 {
		number, kind := random.IntN(16), random.IntN(10)
		id, user := fmt.Sprint(number), fmt.Sprint("user", number%2)
		sb, exists := s.sandboxes.rows[id]
		var cmd command
		switch kind {
		case 0:
			if !exists {
				sb = newStored(id, user, id)
				sb.Shape = warren.Shape{VCPUs: 1, MemBytes: size(), FSCapacityBytes: size()}
			}
			sb.Status, sb.SavedMemory = warren.SandboxReady, ""
			cmd.PutSandbox = &sb
		case 1:
			snap := imageSnapshot(id, user, fmt.Sprint(random.IntN(3)), size())
			if random.IntN(2) == 0 {
				snap.Capture, snap.DiskBytes, snap.MemorySnapshotSizeBytes = "digest", size(), size()
				snap.FSUsedBytes += snap.DiskBytes
			}
			cmd.PutSnapshot = &snap
		case 2:
			i := s.interpreters.rows[id]
			i.ID, i.Name, i.CreatedBy, i.State.Seq, i.StateBytes = id, id, user, i.State.Seq+1, size()
			cmd.PutInterpreter = &i
		case 3:
			cmd.PutReservation = &Reservation{ID: id, User: user, Kind: warren.UsageBuilds, Usage: storage(size())}
		case 4:
			cmd.PutReservation = &Reservation{ID: "pool" + id, User: user, Kind: warren.UsagePools, Usage: storage(size())}
		case 5:
			if sb.Status != warren.SandboxReady {
				continue
			}
			sb.Status, sb.SavedMemory = warren.SandboxStopped, []string{"", "digest"}[random.IntN(2)]
			cmd.PutSandbox = &sb
		default:
			cmd = []command{{DeleteSandbox: &id}, {DeleteSnapshot: &id}, {DeleteInterpreter: &id}, {DeleteReservation: &id}}[random.IntN(4)]
		}
		if errors.Is(commit(t, s, 8, cmd), warren.ErrOverQuota) {
			refusals[min(kind, 6)]++
		}
		if step%1000 == 0 {
			s = throughRaftSnapshot(t, s)
		}
		has, counted := storedBy(s, user), s.accounts.against(user, warren.UsageSandboxes).FSCapacityBytes
		if has != counted || has > limit {
			t.Fatalf("at step %d, %s has %d, and is counted as %d", step, user, has, counted)
		}
	}
	for kind := range 7 {
		testenv.Equal(t, fmt.Sprint("whether changes of kind ", kind, " were refused"), refusals[kind] > 0, kind < 5)
	}
}

func TestAnEarlierVersionsCommandsAreJudgedByTheirSandboxesAlone(t *testing.T) {
	for version, want := range map[int]error{7: nil, 8: warren.ErrOverQuota} {
		s, sb := newState(), newStored("a", "u", "a")
		sb.Status, sb.Shape = warren.SandboxReady, warren.Shape{VCPUs: 1, MemBytes: 5, FSCapacityBytes: 10}
		testenv.Must(t, commit(t, s, version, command{PutSnapshot: new(imageSnapshot("s", "other", "image", 100))}))
		testenv.Must(t, commit(t, s, version, command{PutQuota: storageQuota("u", 10)}))
		for _, cmd := range []command{{PutSnapshot: new(imageSnapshot("own", "u", "image", 100))}, {PutSandbox: &sb}} {
			if err := commit(t, s, version, cmd); !errors.Is(err, want) {
				t.Errorf("version %d: got %v, want %v", version, err, want)
			}
		}
		sb = newStored("b", "u", "b")
		sb.FSCapacityBytes = 11
		testenv.Fails(t, commit(t, s, version, command{PutSandbox: &sb}), warren.ErrOverQuota)
	}
}

func TestAUserWhoIsOverAQuotaCanStillStopMoveAndFailOver(t *testing.T) {
	c, ctx := open(t, t.TempDir()), t.Context()
	sb := newStored("a", "u", "a")
	sb.Status, sb.Shape = warren.SandboxReady, warren.Shape{VCPUs: 1, MemBytes: 5, FSCapacityBytes: 10}
	testenv.Must(t, c.CreateSnapshot(ctx, imageSnapshot("s", "u", "image", 100)))
	testenv.Must(t, c.CreateSandbox(ctx, sb.Record()))
	testenv.Must(t, c.PutQuota(ctx, *storageQuota("u", 0)))
	change := func(edit func(*StoredSandbox)) error {
		_, err := c.editStored(ctx, "a", func(sb *StoredSandbox) error {
			edit(sb)
			return nil
		})
		return err
	}
	for _, edit := range []func(*StoredSandbox){
		func(sb *StoredSandbox) { sb.Status, sb.Pausing, sb.Migrating = warren.SandboxStopped, true, true },
		func(sb *StoredSandbox) { sb.Pausing, sb.Migrating, sb.SavedMemory = false, false, "paused" },
		func(sb *StoredSandbox) { sb.Status = warren.SandboxProvisioning },
		func(sb *StoredSandbox) { sb.Status, sb.SavedMemory = warren.SandboxStopped, "" },
		func(sb *StoredSandbox) { sb.SavedMemory = "checkpoint" },
		func(sb *StoredSandbox) { sb.AllocatedShape, sb.MemBytes = sb.Shape, 50 },
	} {
		testenv.Must(t, change(edit))
	}
	testenv.Equal(t, "its saved memory", c.Quota("u").UsedBy[warren.UsageSavedMemory], storage(5))
	testenv.Fails(t, change(func(sb *StoredSandbox) { sb.Status = warren.SandboxProvisioning }), warren.ErrOverQuota, "storage")
}

func TestWorkUnderWayHoldsItsRoomUntilItsSnapshotDoes(t *testing.T) {
	c, ctx := open(t, t.TempDir()), t.Context()
	testenv.Must(t, c.PutQuota(ctx, *storageQuota("u", 100<<20)))
	var (
		pulls sync.WaitGroup
		won   atomic.Pointer[Hold]
	)
	for i := range 8 {
		pulls.Go(func() {
			hold := c.Hold(fmt.Sprint(i), "u", warren.UsageBuilds)
			if hold.Meter().Reach(ctx, 60<<20) == nil && won.Swap(hold) != nil {
				t.Error("two pulls got the same room")
			}
		})
	}
	pulls.Wait()
	pool := c.Hold("pool", "u", warren.UsagePools)
	testenv.Fails(t, pool.Set(ctx, storage(41<<20)), warren.ErrOverQuota)
	testenv.Must(t, pool.Set(ctx, storage(30<<20)))

	testenv.Must(t, c.CreateSnapshot(ctx, imageSnapshot(won.Load().wanted.ID, "u", "image", 60<<20)))
	testenv.Must(t, c.CreateSnapshot(ctx, imageSnapshot("again", "u", "image", 60<<20)))
	testenv.Equal(t, "what is used, and whether the pool must give way", []any{c.Quota("u").Used, pool.Exceeded()}, []any{storage(90 << 20), false})
	testenv.Must(t, c.CreateSnapshot(ctx, imageSnapshot("more", "u", "other", 40<<20)))
	testenv.Equal(t, "whether the pool must give way", pool.Exceeded(), true)
}

func TestWhatANodeHeldBeforeItRestartedIsFreed(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	c, err := Open(ctx, Config{Dir: dir, Node: "n"})
	testenv.Must(t, err)
	testenv.Must(t, c.Hold("cut-short", "u", warren.UsageBuilds).Set(ctx, storage(1)))
	testenv.Must(t, c.propose(ctx, command{PutReservation: &Reservation{ID: "far", User: "u", Node: "gone", Usage: storage(2)}}))
	testenv.Must(t, c.Close())

	c = open(t, dir)
	testenv.Must(t, c.Hold("live", "u", warren.UsageBuilds).Set(ctx, storage(4)))
	testenv.Equal(t, "before", c.Quota("u").Used, storage(7))
	testenv.Must(t, c.DropStaleReservations(ctx))
	testenv.Equal(t, "after", c.Quota("u").Used, storage(4))
}

func TestImagesThatWereEvictableByDefaultAreKeptOnceTheVersionIsRaised(t *testing.T) {
	s := newState()
	evictable := func(id string) command {
		snap := imageSnapshot(id, "u", id, 1)
		snap.Evictable = true
		return command{PutSnapshot: &snap}
	}
	testenv.Must(t, commit(t, s, 7, evictable("by-default")))
	testenv.Must(t, commit(t, s, 8, command{RaiseVersion: &raise{}}))
	testenv.Must(t, commit(t, s, 8, evictable("asked")))
	testenv.Equal(t, "evictable", []bool{s.snapshots.rows["by-default"].Evictable, s.snapshots.rows["asked"].Evictable}, []bool{false, true})
}
