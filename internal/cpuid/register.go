package cpuid

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// column is the place of a register among the four that CPUID answers with.
type column int

const (
	eax column = iota
	ebx
	ecx
	edx
)

func (c column) String() string { return [...]string{"eax", "ebx", "ecx", "edx"}[c] }

// rule says how a saved value must relate to the host's.
type rule int

const (
	subset rule = iota
	notGreater
	equal
)

// register is one that Cloud Hypervisor compares before it restores a machine.
type register struct {
	leaf, subleaf uint32
	column        column
	rule          rule
	// forced are the bits that Cloud Hypervisor sets whatever KVM offers, and hidden those that it clears.
	forced, hidden uint32
	// most, unless it is zero, bounds the value.
	most uint32
	// names has the usual names of the bits that commonly differ between hosts.
	names map[int]string
}

// registers follows checked_feature_entry_list and required_common_cpuid_updates, in
// Cloud Hypervisor's arch/src/x86_64/mod.rs. The hidden bits are AMX's, which no machine asks for.
// VMX and SVM count even though guests get neither: they are cleared only after the comparison.
var registers = []register{
	{leaf: 1, column: ecx, forced: 1<<24 | 1<<31, names: map[int]string{
		3: "MONITOR", 5: "nested VMX", 12: "FMA", 15: "PDCM", 17: "PCID", 21: "X2APIC", 25: "AES",
		26: "XSAVE", 28: "AVX", 29: "F16C", 30: "RDRAND",
	}},
	{leaf: 1, column: edx, forced: 1 << 12, names: map[int]string{21: "DS", 27: "SS", 28: "HTT"}},
	{leaf: 7, column: eax, rule: notGreater},
	{leaf: 7, column: ebx, names: map[int]string{
		0: "FSGSBASE", 1: "TSC_ADJUST", 2: "SGX", 3: "BMI1", 4: "HLE", 5: "AVX2", 6: "FDP_EXCPTN_ONLY", 7: "SMEP", 8: "BMI2", 9: "ERMS",
		10: "INVPCID", 11: "RTM", 13: "ZERO_FCS_FDS", 14: "MPX", 16: "AVX512F", 17: "AVX512DQ", 18: "RDSEED", 19: "ADX", 20: "SMAP",
		21: "AVX512IFMA", 23: "CLFLUSHOPT", 24: "CLWB", 28: "AVX512CD", 29: "SHA", 30: "AVX512BW", 31: "AVX512VL",
	}},
	{leaf: 7, column: ecx, names: map[int]string{
		1: "AVX512_VBMI", 2: "UMIP", 3: "PKU", 5: "WAITPKG", 6: "AVX512_VBMI2", 7: "SHSTK", 8: "GFNI",
		9: "VAES", 10: "VPCLMULQDQ", 11: "AVX512_VNNI",
		12: "AVX512_BITALG", 14: "AVX512_VPOPCNTDQ", 16: "LA57", 22: "RDPID", 24: "BUS_LOCK_DETECT",
		25: "CLDEMOTE", 27: "MOVDIRI", 28: "MOVDIR64B", 30: "SGX_LC",
	}},
	{leaf: 7, column: edx, hidden: 1<<22 | 1<<24 | 1<<25, names: map[int]string{
		4: "FSRM", 8: "AVX512_VP2INTERSECT", 10: "MD_CLEAR", 14: "SERIALIZE", 16: "TSXLDTRK", 20: "IBT", 23: "AVX512_FP16",
		26: "SPEC_CTRL", 27: "STIBP", 28: "FLUSH_L1D", 29: "ARCH_CAPABILITIES", 31: "SSBD",
	}},
	{leaf: 7, subleaf: 1, column: eax, hidden: 1 << 21, names: map[int]string{
		4: "AVX_VNNI", 5: "AVX512_BF16", 7: "CMPCCXADD", 10: "FZRM", 11: "FSRS", 12: "FSRC", 23: "AVX_IFMA", 26: "LAM",
	}},

	// Releases compare these three from v54 on. An earlier one shows them to the guest all
	// the same, and resumes it on a host without instructions that it may be using.
	{leaf: 7, subleaf: 1, column: ecx},
	{leaf: 7, subleaf: 1, column: edx, hidden: 1 << 8, names: map[int]string{
		4: "AVX_VNNI_INT8", 5: "AVX_NE_CONVERT", 14: "PREFETCHI", 19: "AVX10",
	}},
	{leaf: 7, subleaf: 2, column: edx, names: map[int]string{
		0: "PSFD", 1: "IPRED_CTRL", 2: "RRSBA_CTRL", 3: "DDPD_U", 4: "BHI_CTRL", 5: "MCDT_NO",
	}},

	{leaf: 0x8000_0001, column: ecx, names: map[int]string{
		2: "nested SVM", 5: "ABM", 6: "SSE4A", 8: "PREFETCHW", 9: "OSVW", 22: "TOPOEXT", 23: "PERFCTR_CORE",
	}},
	{leaf: 0x8000_0001, column: edx, names: map[int]string{20: "NX", 22: "MMXEXT", 25: "FXSR_OPT", 26: "PDPE1GB", 27: "RDTSCP"}},

	// The width of physical addresses. Nothing compares it, but devices sit at the top of the first 46 bits of it.
	{leaf: 0x8000_0008, column: eax, rule: notGreater, hidden: ^uint32(0xff), most: 46},

	// KVM's own leaves: the last of them, its signature, and its features.
	{leaf: 0x4000_0000, column: eax, rule: notGreater},
	{leaf: 0x4000_0000, column: ebx, rule: equal},
	{leaf: 0x4000_0000, column: ecx, rule: equal},
	{leaf: 0x4000_0000, column: edx, rule: equal},
	{leaf: 0x4000_0001, column: eax, forced: 1 << 15, names: map[int]string{
		5: "KVM_STEAL_TIME", 9: "KVM_PV_TLB_FLUSH", 11: "KVM_PV_SEND_IPI", 13: "KVM_PV_SCHED_YIELD",
		14: "KVM_ASYNC_PF_INT", 24: "KVM_CLOCKSOURCE_STABLE",
	}},
	{leaf: 0x4000_0001, column: ebx},
	{leaf: 0x4000_0001, column: ecx},
	{leaf: 0x4000_0001, column: edx},
}

// registerByKey finds a register by the part of its word before the equals sign.
var registerByKey = func() map[string]*register {
	byKey := map[string]*register{}
	for i := range registers {
		byKey[registers[i].key()] = &registers[i]
	}
	return byKey
}()

func (r *register) key() string { return fmt.Sprintf("cpuid.%x.%x.%s", r.leaf, r.subleaf, r.column) }

func (r *register) word(value uint32) string { return fmt.Sprintf("%s=%#x", r.key(), value) }

// parse returns a nil register for any word but a known register's.
func parse(word string) (*register, uint32) {
	key, digits, found := strings.Cut(word, "=0x")
	if !found {
		return nil, 0
	}
	value, err := strconv.ParseUint(digits, 16, 32)
	if err != nil {
		return nil, 0
	}
	return registerByKey[key], uint32(value)
}

// WithoutRegisters returns the words for the vendor and instructions alone.
func WithoutRegisters(words []string) []string {
	return slices.DeleteFunc(slices.Clone(words), func(word string) bool {
		r, _ := parse(word)
		return r != nil
	})
}
