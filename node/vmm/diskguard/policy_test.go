package diskguard

import (
	"math/rand/v2"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

const mib = 1 << 20

// model is a disk whose machines write only while the policy lets them.
type model struct {
	levels   levels
	free     int64
	accounts []*account
}

func newModel(floor int64, machines int) *model {
	m := &model{levels: levelsFor(floor)}
	m.free = m.levels.floor + m.levels.window
	for range machines {
		m.accounts = append(m.accounts, &account{})
	}
	return m
}

// tick lets each machine that isn't held make its change, of which rewrites take space too, and judges them all.
func (m *model) tick(rewritesTakeSpace bool, wanted ...usage) {
	changes := make([]usage, len(m.accounts))
	before := m.free
	for i, change := range wanted {
		if m.accounts[i].held() {
			continue
		}
		changes[i] = change
		if rewritesTakeSpace {
			m.free -= change.written
		} else {
			m.free -= change.allocated
		}
	}
	for i, grew := range apportion(m.accounts, changes, before-m.free, 0) {
		m.accounts[i].judge(m.levels, m.free, grew)
	}
}

func appending(bytes int64) usage { return usage{allocated: bytes, written: bytes} }

func TestHogsAreHeldAboveTheFloorAndLightWritersAreNot(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 0))
		hogs := 1 + random.IntN(3)
		m := newModel(random.Int64N(4<<30), hogs+1)
		light := m.accounts[hogs]
		for range 2000 {
			var wanted []usage
			for i := range hogs {
				change := appending(random.Int64N(m.levels.window / 128))
				if i%2 == 1 {
					change.allocated = 0
				}
				wanted = append(wanted, change)
			}
			m.tick(true, append(wanted, appending(random.Int64N(4<<10)))...)
			if light.held() || m.free < m.levels.floor {
				t.Fatalf("seed %d: %d hogs left %d over the floor, and the light writer has %+v", seed, hogs, m.free-m.levels.floor, light)
			}
		}
		for _, hog := range m.accounts[:hogs] {
			testenv.Equal(t, "a hog is held", hog.greedy, true)
		}
		m.free += m.levels.window
		m.tick(true)
		for _, a := range m.accounts {
			testenv.Equal(t, "one is held with room to spare", a.held(), false)
		}
	}
}

func TestNoNumberOfHogsEmptiesTheDisk(t *testing.T) {
	for seed := range uint64(15) {
		random := rand.New(rand.NewPCG(seed, 1))
		m := newModel(512*mib, 1+random.IntN(100))
		for range 3000 {
			wanted := make([]usage, len(m.accounts))
			for range 4 {
				wanted[random.IntN(len(wanted))] = appending(random.Int64N(16 * mib))
			}
			// Owners try to pause them again and again, for the grace that that brings.
			favoured := m.accounts[random.IntN(len(wanted))]
			favoured.favour(m.levels, m.free)
			m.tick(false, wanted...)
			favoured.favoured = false
			if m.free < m.levels.bottom/2 {
				t.Fatalf("seed %d: %d hogs left %d bytes", seed, len(wanted), m.free)
			}
		}
	}
}

func TestRewritingInPlaceIsNotBlamedForAnothersGrowth(t *testing.T) {
	m := newModel(512*mib, 2)
	for range 1000 {
		m.tick(false, appending(8*mib), usage{written: 64 * mib})
	}
	testenv.Equal(t, "who is held", []bool{m.accounts[0].held(), m.accounts[1].held()}, []bool{true, false})
}

func TestTheNodesOwnWritesAreNobodysFault(t *testing.T) {
	grew := apportion([]*account{{}}, []usage{{written: 10 * mib}}, 10*mib, 10*mib)
	testenv.Equal(t, "what the machine took", grew, []int64{0})
}

func TestRewrittenSpaceThatComesBackIsForgotten(t *testing.T) {
	m := newModel(512*mib, 1)
	m.free--
	for range 100 {
		m.tick(true, usage{written: 100 * mib})
		m.free += 100 * mib
		grew := apportion(m.accounts, []usage{{}}, -100*mib, 0)
		m.accounts[0].judge(m.levels, m.free, grew[0])
	}
	testenv.Equal(t, "what it has taken", m.accounts[0].taken, int64(0))
}

func TestUnderTheFloorLightWritersGoOnUntilNothingIsLeft(t *testing.T) {
	m := newModel(512*mib, 2)
	m.accounts[1].waitsForRoom = true
	held := func() []bool { return []bool{m.accounts[0].held(), m.accounts[1].held()} }
	m.free = 400 * mib
	m.tick(false, appending(16*mib))
	testenv.Equal(t, "under the floor", held(), []bool{false, false})
	m.free = mib
	m.tick(false)
	testenv.Equal(t, "with nothing left", held(), []bool{true, false})
	m.free = 300 * mib
	m.tick(false)
	testenv.Equal(t, "with some space freed", held(), []bool{false, false})
}

func TestAnInheritedHoldLastsUntilSpaceIsFreed(t *testing.T) {
	m := newModel(512*mib, 1)
	m.free = 900 * mib
	m.accounts[0].inherit(m.levels, m.free)
	m.tick(false)
	testenv.Equal(t, "held at first", m.accounts[0].held(), true)
	m.free += 100 * mib
	m.tick(false)
	testenv.Equal(t, "held after that", m.accounts[0].held(), false)
}
