package cpuid

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestLacksNamesWhatIsMissing(t *testing.T) {
	for _, c := range []struct{ offered, needed, want string }{
		{"GenuineIntel avx2", "", ""},
		{"GenuineIntel avx2 cpuid.7.0.edx=0x400", "GenuineIntel avx2", ""},
		{"AuthenticAMD", "GenuineIntel avx2", "GenuineIntel"},
		{"avx2", "avx2 avx512f", "avx512f"},
		{"cpuid.7.0.edx=0x10000400", "cpuid.7.0.edx=0x400", ""},
		{"cpuid.7.0.edx=0x400", "cpuid.7.0.edx=0x10000400", "FLUSH_L1D (CPUID leaf 0x7.0 EDX bit 28)"},
		{"cpuid.7.0.eax=0x1c30 cpuid.7.1.eax=0x30", "cpuid.7.1.eax=0x1c30", "FZRM, FSRS, FSRC (CPUID leaf 0x7.1 EAX bits 10, 11, 12)"},
		{"avx2", "cpuid.7.1.ecx=0x20", "CPUID leaf 0x7.1 ECX bit 5"},
		{"avx2", "cpuid.7.1.ecx=0x0", ""},
		{"cpuid.7.0.eax=0x2", "cpuid.7.0.eax=0x1", ""},
		{"cpuid.7.0.eax=0x1", "cpuid.7.0.eax=0x2", "at least 0x2 in CPUID leaf 0x7.0 EAX"},
		{"cpuid.40000000.0.edx=0x4f", "cpuid.40000000.0.edx=0x4d", "0x4d in CPUID leaf 0x40000000.0 EDX"},
		{"cpuid.24.0.ebx=0x3", "cpuid.24.0.ebx=0x1", "cpuid.24.0.ebx=0x1"},
		{"cpuid.7.0.ebx=0x3", "cpuid.7.0.ebx=0xzz", "cpuid.7.0.ebx=0xzz"},
		{"cpuid.7.0.ebx=0x3", "cpuid.7.0.ebx=0x100000001", "cpuid.7.0.ebx=0x100000001"},
	} {
		got := Lacks(strings.Fields(c.offered), strings.Fields(c.needed))
		testenv.Equal(t, c.offered+" for "+c.needed, got, c.want)
	}
}

// randomEntries has leaves that are compared, and one that isn't.
func randomEntries(random *rand.Rand) (entries []entry) {
	for _, at := range [][2]uint32{{1, 0}, {7, 0}, {7, 1}, {7, 2}, {0xd, 0}, {0x4000_0000, 0}, {0x4000_0001, 0}, {0x8000_0001, 0}} {
		e := entry{leaf: at[0], subleaf: at[1]}
		for c := range e.values {
			e.values[c] = random.Uint32()
		}
		entries = append(entries, e)
	}
	return entries
}

// refusesLoss says whether losing one bit of a register stops a restore. It is written apart from the table.
func refusesLoss(e entry, c column, bit int) bool {
	switch [2]uint32{e.leaf, e.subleaf} {
	case [2]uint32{1, 0}:
		return c == ecx && bit != 24 && bit != 31 || c == edx && bit != 12
	case [2]uint32{7, 0}:
		return c != edx || !slices.Contains([]int{22, 24, 25}, bit)
	case [2]uint32{7, 1}:
		return c == eax && bit != 21 || c == ecx || c == edx && bit != 8
	case [2]uint32{7, 2}:
		return c == edx
	case [2]uint32{0x4000_0000, 0}:
		return true
	case [2]uint32{0x4000_0001, 0}:
		return c != eax || bit != 15
	case [2]uint32{0x8000_0001, 0}:
		return c == ecx || c == edx
	}
	return false
}

func TestOnlyALostBitOrAnotherSignatureStopsAResume(t *testing.T) {
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 0))
		richer := randomEntries(random)
		poorer := slices.Clone(richer)
		i, c, bit := random.IntN(len(richer)), column(random.IntN(4)), random.IntN(32)
		richer[i].values[c] |= 1 << bit
		poorer[i].values[c] &^= 1 << bit
		rich, poor := registerWords(richer), registerWords(poorer)

		down := Lacks(poor, rich)
		if (down != "") != refusesLoss(richer[i], c, bit) {
			t.Fatalf("seed %d: losing bit %d of %s in leaf %#x.%d lacks %q", seed, bit, c, richer[i].leaf, richer[i].subleaf, down)
		}
		up := Lacks(rich, poor)
		signature := richer[i].leaf == 0x4000_0000 && c != eax
		if (up != "") != signature {
			t.Fatalf("seed %d: gaining bit %d of %s in leaf %#x.%d lacks %q", seed, bit, c, richer[i].leaf, richer[i].subleaf, up)
		}
	}
}

func TestAHostWithMoreTakesTheMemoryInAnyOrderAndAllocatesNothing(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 1))
		entries := randomEntries(random)
		needed := append(registerWords(entries), "avx2")
		for i := range entries {
			for c := range entries[i].values {
				if entries[i].leaf != 0x4000_0000 {
					entries[i].values[c] |= random.Uint32()
				}
			}
		}
		offered := append(registerWords(entries), "avx2", "gfni")
		random.Shuffle(len(offered), func(i, j int) { offered[i], offered[j] = offered[j], offered[i] })

		testenv.Equal(t, "what is lacking", Lacks(offered, needed), "")
		testenv.Equal(t, "allocations", testing.AllocsPerRun(10, func() { Lacks(offered, needed) }), 0)
	}
}
