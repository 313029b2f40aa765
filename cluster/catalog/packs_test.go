package catalog

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// packedSnapshot has a root of one byte.
func packedSnapshot(id, user, image string, shares ...PackShare) Snapshot {
	snap := imageSnapshot(id, user, image, 1)
	snap.Packs = shares
	snap.FSUsedBytes += snap.PackedBytes()
	return snap
}

func storageOf(s *state, user string) int64 {
	return s.accounts.against(user, warren.UsageSandboxes).FSCapacityBytes
}

func TestAQuotaChargesForWhatAnImageAdds(t *testing.T) {
	s, base := newState(), PackShare{"base", 100, 100}
	testenv.Must(t, commit(t, s, 10, command{PutQuota: storageQuota("ann", 120)}))
	put := func(name string, own int64) error {
		return commit(t, s, 10, command{PutSnapshot: new(packedSnapshot(name, "ann", name, base, PackShare{name, own, own}))})
	}
	testenv.Must(t, put("a", 4))
	testenv.Must(t, put("b", 9))
	testenv.Equal(t, "two relatives", storageOf(s, "ann"), 100+5+10)
	testenv.Fails(t, put("c", 5), warren.ErrOverQuota, "storage")
	testenv.Must(t, commit(t, s, 10, command{DeleteSnapshot: new("a")}))
	testenv.Equal(t, "the one that is left", storageOf(s, "ann"), 100+10)
}

func TestPacksAreCountedAlikeInAnyOrderAndNeverPastAQuota(t *testing.T) {
	const limit = 70
	s, random := newState(), rand.New(rand.NewPCG(5, 6))
	testenv.Must(t, commit(t, s, 10, command{PutQuota: storageQuota("ann", limit)}))
	refused := 0
	for step := range 3000 {
		id, image := fmt.Sprint(random.IntN(12)), random.IntN(8)
		var shares []PackShare
		for _, pack := range random.Perm(4)[:1+random.IntN(3)] {
			shares = append(shares, PackShare{fmt.Sprint(pack), 20 + random.Int64N(2), 1 + random.Int64N(12)})
		}
		snap := packedSnapshot(id, "ann", fmt.Sprint(image), shares...)
		cmd := command{PutSnapshot: &snap}
		if _, exists := s.snapshots.rows[id]; exists {
			cmd = command{DeleteSnapshot: &id}
		}
		before, expected := storageOf(s, "ann"), s.accounts.imageGrowth("ann", snap)
		err := commit(t, s, 10, cmd)
		if errors.Is(err, warren.ErrOverQuota) {
			refused++
		} else if cmd.PutSnapshot != nil {
			testenv.Equal(t, fmt.Sprint("the growth at step ", step), storageOf(s, "ann")-before, expected)
		}
		if got, afresh := storageOf(s, "ann"), storageOf(throughRaftSnapshot(t, s), "ann"); got != afresh || got > limit {
			t.Fatalf("at step %d it is counted as %d, and afresh as %d", step, got, afresh)
		}
	}
	testenv.Equal(t, "whether any was refused", refused > 0, true)
}

func TestANodeHoldsTheShareOfAnImageThatItHasForAnySnapshot(t *testing.T) {
	c, base := open(t, t.TempDir()), PackShare{"base", 75, 75}
	held, wanted := packedSnapshot("held", "ann", "1", base), packedSnapshot("wanted", "ann", "2", base, PackShare{"own", 25, 25})
	held.Holders, wanted.Holders = []string{"a"}, []string{"b"}
	testenv.Must(t, c.CreateSnapshot(t.Context(), held))
	testenv.Must(t, c.CreateSnapshot(t.Context(), wanted))
	testenv.Equal(t, "the parts", c.ImageHeld(wanted), map[string]float64{"a": 0.75, "b": 1})
	testenv.Must(t, c.DeleteSnapshot(t.Context(), "held"))
	testenv.Equal(t, "the parts once its relative has gone", c.ImageHeld(wanted), map[string]float64{"b": 1})
}
