package cpuid

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestAHostWithoutKVMHasOnlyItsVendorAndInstructions(t *testing.T) {
	cpuinfo := filepath.Join(t.TempDir(), "cpuinfo")
	const processor = "vendor_id\t: GenuineIntel\nflags\t\t: fpu ssse3 vmx avx2 flush_l1d xsaves\nvmx flags\t: vnmi\n\n"
	testenv.Must(t, os.WriteFile(cpuinfo, []byte(processor+processor), 0o600))

	words, err := host(cpuinfo, cpuinfo+".absent")
	testenv.Must(t, err)
	testenv.Equal(t, "words", strings.Join(words, " "), "GenuineIntel ssse3 avx2 xsaves")

	_, err = host(cpuinfo, os.DevNull)
	testenv.Fails(t, err, nil, "ask /dev/null for the processor's features")
}
