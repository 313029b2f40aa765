package catalog

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/sandbox"
)

func secretOf(name string, size int) Secret {
	return Secret{Secret: warren.Secret{Name: name, CreatedBy: "member"}, Value: Sealed{Data: bytes.Repeat([]byte{1}, size)}}
}

// crowd is a catalog on a full disk. Its first sandbox is near the largest that a member can make.
type crowd struct {
	*Catalog
	t    *testing.T
	disk string
}

const crowdSandboxes = 6

func newCrowd(t *testing.T, kind string) *crowd {
	disk, ctx := testenv.Filesystem(t, kind, 320<<20), t.Context()
	c := &crowd{Catalog: open(t, filepath.Join(disk, "catalog")), t: t, disk: disk}
	testenv.Must(t, c.CreateSnapshot(ctx, Snapshot{Snapshot: warren.Snapshot{ID: "s", Name: "app"}}))
	testenv.Must(t, c.CreateKey(ctx, Key{Key: warren.Key{ID: "leaked", User: "member"}, Hash: "h"}))
	testenv.Must(t, c.PutSecret(ctx, secretOf("big", 30<<10)))
	for i := range crowdSandboxes {
		sb := newStored(fmt.Sprint(i), "member", fmt.Sprint(i))
		sb.Status, sb.Links = warren.SandboxReady, []sandbox.Link{{ID: "l"}}
		if i == 0 {
			sb.RunConfig.EnvVars = map[string]string{"BIG": strings.Repeat("x", 900<<10)}
		}
		testenv.Must(t, c.CreateSandbox(ctx, sb.Record()))
	}
	testenv.FillDisk(t, disk)
	return c
}

func (c *crowd) edit(id int, edit func(*StoredSandbox)) error {
	_, err := c.editStored(c.t.Context(), fmt.Sprint(id), func(sb *StoredSandbox) error {
		edit(sb)
		return nil
	})
	return err
}

// containAll does all that an admin would, after a restart.
func (c *crowd) containAll() {
	t, ctx := c.t, c.t.Context()
	testenv.Must(t, c.Close())
	c.Catalog = open(t, c.cfg.Dir)
	testenv.Must(t, c.DeleteKey(ctx, "leaked"))
	testenv.Must(t, c.CreateKey(ctx, Key{Key: warren.Key{ID: "replacement", Role: warren.RoleAdmin}, Hash: "other"}))
	testenv.Must(t, c.DeleteSecret(ctx, "member", "big"))
	testenv.Must(t, c.PutQuota(ctx, Quota{User: "member"}))
	for i := range crowdSandboxes {
		for _, step := range []func(*StoredSandbox){
			func(sb *StoredSandbox) { _ = allowNothing(sb) },
			func(sb *StoredSandbox) { sb.Links = nil },
			func(sb *StoredSandbox) { sb.Status, sb.StatusMessage = warren.SandboxStopped, "an admin stopped it" },
			func(sb *StoredSandbox) {
				sb.Replicas = []sandbox.Replica{{Digest: "digest", UpToDate: true, Holders: []string{"n"}}}
			},
			func(sb *StoredSandbox) { sb.Status = warren.SandboxDeleting },
		} {
			testenv.Must(t, c.edit(i, step))
		}
		testenv.Must(t, c.DeleteSandbox(ctx, fmt.Sprint(i)))
	}
}

func TestNoRepeatedChangeUsesUpTheReserve(t *testing.T) {
	for _, filesystem := range []string{"ext4", "xfs"} {
		t.Run(filesystem, func(t *testing.T) {
			t.Parallel()
			repeatChanges(t, filesystem)
		})
	}
}

func repeatChanges(t *testing.T, filesystem string) {
	c, ctx := newCrowd(t, filesystem), t.Context()
	for range 450 {
		testenv.Must(t, c.PutSecret(ctx, secretOf("big", 30<<10)))
	}
	for i := range 30 {
		testenv.Must(t, c.edit(0, func(sb *StoredSandbox) { sb.UpdatedBy = fmt.Sprint(i % 2) }))
	}
	// Whatever filled the disk takes any room that the catalog has let go of.
	testenv.FillDisk(t, c.disk)

	var requests sync.WaitGroup
	for i := range 1000 {
		requests.Go(func() {
			err := c.PutSecret(ctx, secretOf(fmt.Sprint(i), 30<<10))
			if err != nil && !errors.Is(err, warren.ErrNoCapacity) {
				t.Error(err)
			}
		})
	}
	requests.Wait()
	testenv.Fails(t, c.PutSecret(ctx, secretOf("big", 4<<20)), warren.ErrNoCapacity, "disk is full")
	grow := func(sb *StoredSandbox) { sb.Labels = map[string]string{"big": strings.Repeat("x", 4<<20)} }
	testenv.Fails(t, c.edit(2, grow), warren.ErrNoCapacity, "disk is full")
	c.containAll()
}

func TestTheLastOfTheReserveIsForUrgentChanges(t *testing.T) {
	c, ctx := newCrowd(t, "ext4"), t.Context()
	// This stands for a writer that won the room of a Raft snapshot.
	c.store.reserve.lend(math.MaxInt32, 2<<20)
	testenv.FillDisk(t, c.disk)
	testenv.Fails(t, c.PutSecret(ctx, secretOf("big", 30<<10)), warren.ErrNoCapacity)
	testenv.Fails(t, c.DeleteSecret(ctx, "member", "none"), warren.ErrNoCapacity)
	testenv.Fails(t, c.DeleteSnapshot(ctx, "s"), warren.ErrNoCapacity)
	testenv.Must(t, c.edit(2, func(sb *StoredSandbox) { _ = allowNothing(sb) }))
	testenv.Fails(t, c.edit(2, func(sb *StoredSandbox) { sb.ProxyConfig = nil }), warren.ErrNoCapacity)
	testenv.Must(t, c.edit(2, func(sb *StoredSandbox) { sb.Links = nil }))
	testenv.Must(t, c.edit(2, func(sb *StoredSandbox) { sb.Status = warren.SandboxStopped }))
	testenv.Must(t, c.edit(2, func(sb *StoredSandbox) { sb.Status = warren.SandboxDeleting }))
	testenv.Must(t, c.DeleteSandbox(ctx, "2"))
	testenv.Must(t, c.DeleteKey(ctx, "leaked"))
}

func TestALowReserveIsReportedUntilAGoodPartOfItIsBack(t *testing.T) {
	c := newCrowd(t, "ext4")
	// The entries that the next Raft snapshot has to hold stand for all that takes the reserve.
	lowWith := func(spare int64) bool {
		c.room.compacting.Lock()
		defer c.room.compacting.Unlock()
		taken := c.spareBytes() - spare
		c.store.loggedBytes.Add(taken)
		defer c.store.loggedBytes.Add(-taken)
		c.noteRecovery()
		return c.LowOnReserve()
	}
	testenv.Equal(t, "low, just above the mark", lowWith(lowReserve+1<<20), false)
	testenv.Equal(t, "low, just below it", lowWith(lowReserve-1<<20), true)
	testenv.Equal(t, "low, just above it again", lowWith(lowReserve+1<<20), true)
	testenv.Equal(t, "low, well above it", lowWith(recoveredReserve+1<<20), false)
}

func TestTheCatalogStopsGrowingBelowTheMinimumOfFreeDisk(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	c := open(t, dir)
	testenv.Must(t, c.PutSecret(ctx, secretOf("short", 40)))
	testenv.Must(t, c.Close())
	c, err := Open(ctx, Config{Dir: dir, MinFreeDisk: 1 << 60})
	testenv.Must(t, err)
	defer c.Close()
	testenv.Fails(t, c.PutSecret(ctx, secretOf("new", 40)), warren.ErrNoCapacity, "--min-free-disk")
	testenv.Fails(t, c.PutSecret(ctx, secretOf("short", 30<<10)), warren.ErrNoCapacity, "--min-free-disk")
	testenv.Must(t, c.PutSecret(ctx, secretOf("short", 100)))
	testenv.Must(t, c.CreateKey(ctx, Key{Key: warren.Key{ID: "k"}}))
	testenv.Must(t, c.DeleteSecret(ctx, "member", "short"))
}
