package placement

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/membership"
	"github.com/warren-sandbox/warren/internal/testenv"
)

const gib = 1 << 30

var one = warren.Shape{VCPUs: 1, MemBytes: gib, FSCapacityBytes: gib}

func idle(name string) Candidate {
	return Candidate{
		Node: catalog.Node{Name: name, Key: name, Facts: catalog.Facts{
			Offers: catalog.Platform{VMM: "ch 53.0", CPU: "Intel avx2"},
			Host:   warren.Shape{VCPUs: 8, MemBytes: 32 * gib, FSCapacityBytes: 100 * gib}, Most: warren.Shape{VCPUs: 16, MemBytes: 64 * gib},
		}},
		Answers: true, Hints: membership.Hints{Stage: membership.Ready, Capacity: warren.NodeCapacity{FreeMemBytes: 30 * gib, FreeDiskBytes: 90 * gib}},
	}
}

func TestEachThingThatIsWeighedDecidesBetweenEqualNodes(t *testing.T) {
	for name, worsen := range map[string]func(worse, better *Candidate, w *Want){
		"processors":  func(c, _ *Candidate, _ *Want) { c.Load.VCPUs = 8 },
		"promises":    func(c, _ *Candidate, _ *Want) { c.Load.MemBytes = 32 * gib },
		"free memory": func(c, _ *Candidate, _ *Want) { c.Hints.Capacity.FreeMemBytes = gib },
		"free disk":   func(c, _ *Candidate, _ *Want) { c.Hints.Capacity.FreeDiskBytes = gib },
		"readiness":   func(c, _ *Candidate, _ *Want) { c.Hints.Stage = membership.Serving },
		"a template":  func(_, c *Candidate, _ *Want) { c.Hints.Cached = []string{"snapsh"} },
		"a snapshot":  func(_, c *Candidate, w *Want) { w.SnapshotHolders = []string{c.Name} },
		"most files":  func(a, b *Candidate, w *Want) { w.ImageHeld = map[string]float64{a.Name: 0.2, b.Name: 0.9} },
		"a copy":      func(_, c *Candidate, w *Want) { w.ReplicaHolders, c.Load.VCPUs = []string{c.Name}, 12 },
		"a pool":      func(_, c *Candidate, _ *Want) { c.Hints.Warm, c.Load.VCPUs = map[string]int{"snapsh": 1}, 12 },
		"being full":  func(c, _ *Candidate, _ *Want) { c.Hints.Warm, c.Load.VCPUs = map[string]int{"snapsh": 1}, 16 },
	} {
		nodes, w := []Candidate{idle("worse"), idle("better")}, Want{Shape: one, SnapshotID: "snapshot"}
		worsen(&nodes[0], &nodes[1], &w)
		for range 20 {
			ranked, _ := Rank(nodes, w)
			testenv.Equal(t, name, ranked, []string{"better", "worse"})
		}
	}
}

func TestARefusalNamesWhatIsInTheWay(t *testing.T) {
	for says, spoil := range map[string]func(*Candidate, *Want){
		`no node "b"`:            func(_ *Candidate, w *Want) { w.Node = "b" },
		"[zone:a]":               func(_ *Candidate, w *Want) { w.Labels = map[string]string{"zone": "a"} },
		"[node:b]":               func(_ *Candidate, w *Want) { w.Labels = map[string]string{"node": "b"} },
		"too big":                func(_ *Candidate, w *Want) { w.Shape.VCPUs = 9 },
		"processor with avx512f": func(_ *Candidate, w *Want) { w.Needs = catalog.Platform{VMM: "ch 53.0", CPU: "Intel avx512f"} },
		"needs ch 54.0":          func(_ *Candidate, w *Want) { w.Needs = catalog.Platform{VMM: "ch 54.0"} },
		"warren setup":           func(c *Candidate, w *Want) { c.Hints.BootsNoPacked, w.Packed = true, true },
		"doesn't answer":         func(c *Candidate, _ *Want) { c.Lost = true },
		"is cordoned":            func(c *Candidate, _ *Want) { c.Cordoned = true },
		"is full":                func(c *Candidate, w *Want) { c.Load.VCPUs, w.Certain = 16, true },
	} {
		nodes, w := []Candidate{idle("a")}, Want{Shape: one, Needs: catalog.Platform{VMM: "ch 53.0", CPU: "Intel"}, Labels: map[string]string{"node": "a"}}
		_, err := Rank(nodes, w)
		testenv.Must(t, err)
		spoil(&nodes[0], &w)
		_, err = Rank(nodes, w)
		testenv.Fails(t, err, nil, says)
	}
}

func TestNodesThatEachTakeTheirTurnSettleOnTheRightCopies(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 2))
	for trial := range 500 {
		var nodes []Candidate
		var holders []string
		for i := range 1 + dice.IntN(8) {
			c := idle(fmt.Sprint("n", i))
			c.Lost, c.Draining = dice.IntN(6) == 0, dice.IntN(6) == 0
			if nodes = append(nodes, c); i == 0 || dice.IntN(3) == 0 {
				holders = append(holders, c.Name)
			}
		}
		storage, id, wanted := StorageAmong(nodes), fmt.Sprint(trial), 1+dice.IntN(3)
		before := slices.Clone(holders)
		for _, c := range nodes {
			// All fetch at once, and give up one at a time.
			if storage.Turn(c.Name, id, before, wanted) == 0 {
				holders = append(holders, c.Name)
			}
		}
		for _, i := range dice.Perm(len(nodes)) {
			if storage.Surplus(nodes[i].Name, id, "n0", holders, wanted) {
				holders = slices.DeleteFunc(holders, func(name string) bool { return name == nodes[i].Name })
			}
		}
		if len(storage.Counted(holders)) != min(wanted, len(storage.Lasting)) || holders[0] != "n0" {
			t.Fatalf("trial %d wants %d among %v, and went from %v to %v", trial, wanted, storage.Able, before, holders)
		}
		size, shares := dice.IntN(20), 0
		for _, name := range holders {
			shares += PoolShare(name, id, holders, size)
		}
		testenv.Equal(t, "a pool's shares", shares, size)
	}
}

func TestVotersSettleAndNeverLoseTheirQuorum(t *testing.T) {
	dice := rand.New(rand.NewPCG(3, 4))
	for trial := range 300 {
		nodes, seats, leader := []Candidate{idle("n0")}, map[string]bool{"n0": true}, "n0"
		count := func() (voters, up int) {
			for _, c := range nodes {
				if seats[c.Name] {
					voters++
				}
				if seats[c.Name] && c.Up() {
					up++
				}
			}
			return voters, up
		}
		for range 25 {
			c := &nodes[dice.IntN(len(nodes))]
			switch voters, up := count(); dice.IntN(6) {
			case 0, 1:
				nodes = append(nodes, idle(fmt.Sprint("n", len(nodes))))
			case 2:
				c.Lost = c.Name != leader && (c.Lost || !seats[c.Name] || up-1 > voters/2)
			case 3:
				c.Removed = c.Removed || c.Lost
			case 4:
				c.Draining = !c.Draining
			default:
				c.Lost = false
			}
			for steps := 0; ; steps++ {
				change, due := NextConfigChange(nodes, seats, leader)
				if !due {
					break
				} else if seats[change.Node] = change.Voter; !change.Member {
					delete(seats, change.Node)
				} else if change.Lead {
					leader = change.Node
				}
				if voters, up := count(); up <= voters/2 || steps > 20 {
					t.Fatalf("in trial %d, step %d, %+v leaves %d of %d voters up", trial, steps, change, up, voters)
				}
			}
			members := slices.DeleteFunc(slices.Clone(nodes), func(c Candidate) bool { return c.Removed })
			sound := len(slices.DeleteFunc(slices.Clone(members), func(c Candidate) bool { return c.Lost || c.Draining }))
			wanted := min(len(members)-1+len(members)%2, 5)
			if voters, up := count(); len(seats) != len(members) || voters > wanted || voters%2 == 0 || sound >= wanted && up != wanted {
				t.Fatalf("in trial %d, %d members of which %d are sound have the seats %v", trial, len(members), sound, seats)
			}
		}
	}
}

func TestSavedMemoryGoesToANodeThatKeepsItsReleaseAndHasItsCPUID(t *testing.T) {
	upgraded := func(name, cpu string, older ...catalog.OlderRelease) Candidate {
		n := idle(name)
		n.Offers, n.Older = catalog.Platform{VMM: "ch 54.1", CPU: cpu}, older
		return n
	}
	keeps := catalog.OlderRelease{VMM: "ch 53.0"}
	needs := catalog.Platform{VMM: "ch 53.0", CPU: "Intel cpuid.7.0.edx=0x10000000"}
	for _, c := range []struct {
		node  Candidate
		lacks string
	}{
		{upgraded("a", "Intel cpuid.7.0.edx=0x10000010", keeps), ""},
		{upgraded("b", "Intel cpuid.7.0.edx=0x10000010"), "ch 53.0"},
		{upgraded("c", "Intel cpuid.7.0.edx=0x10", keeps), "a processor with"},
	} {
		ranked, err := Rank([]Candidate{c.node}, Want{Shape: one, Needs: needs})
		if c.lacks != "" {
			testenv.Fails(t, err, warren.ErrConflict, c.lacks)
			continue
		}
		testenv.Must(t, err)
		testenv.Equal(t, "the nodes", ranked, []string{c.node.Name})
	}
}
