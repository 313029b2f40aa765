package cpuid

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Lacks returns "" if memory that was saved with the words in needed can resume on a host with
// those in offered. Otherwise it describes the first need that is not met, in a phrase that
// can follow "a processor with". It allocates nothing unless something is lacking.
func Lacks(offered, needed []string) string {
	for _, word := range needed {
		if slices.Contains(offered, word) {
			continue
		}
		r, want := parse(word)
		if r == nil {
			return word
		}
		lacking := r.lacks(r.valueIn(offered), want)
		if lacking != "" {
			return lacking
		}
	}
	return ""
}

// valueIn gives zero for a register that words leave out, as Cloud Hypervisor does for a missing leaf.
func (r *register) valueIn(words []string) uint32 {
	for _, word := range words {
		other, value := parse(word)
		if other == r {
			return value
		}
	}
	return 0
}

func (r *register) lacks(have, want uint32) string {
	switch {
	case r.rule == subset && want&^have != 0:
		return r.describeBits(want &^ have)
	case r.rule == notGreater && want > have:
		return fmt.Sprintf("at least %#x in %s", want, r)
	case r.rule == equal && want != have:
		return fmt.Sprintf("%#x in %s", want, r)
	}
	return ""
}

// describeBits gives a phrase like "FZRM, FSRS (CPUID leaf 0x7.1 EAX bits 10, 11)".
func (r *register) describeBits(mask uint32) string {
	var numbers, names []string
	for bit := range 32 {
		if mask&(1<<bit) == 0 {
			continue
		}
		numbers = append(numbers, strconv.Itoa(bit))
		if r.names[bit] != "" {
			names = append(names, r.names[bit])
		}
	}
	noun := "bit"
	if len(numbers) > 1 {
		noun = "bits"
	}
	place := fmt.Sprintf("%s %s %s", r, noun, strings.Join(numbers, ", "))
	if len(names) == 0 {
		return place
	}
	return fmt.Sprintf("%s (%s)", strings.Join(names, ", "), place)
}

func (r *register) String() string {
	return fmt.Sprintf("CPUID leaf %#x.%d %s", r.leaf, r.subleaf, strings.ToUpper(r.column.String()))
}
