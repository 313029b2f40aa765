package cloudhypervisor

import (
	"fmt"
	"testing"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// The real hypervisor is the judge of these edits, in the driver suite. This keeps their arithmetic.
func TestADiffIsListedByGuestAddressAcrossTheHoleBelow4GiB(t *testing.T) {
	const mappings = `"guest_ram_mappings":[{"gpa":0,"size":3221225472,"file_offset":0},{"gpa":4294967296,"size":1073741824,"file_offset":3221225472}]`
	state := func(clock, ranges string) string {
		return fmt.Sprintf(`{"snapshots":{"cpu-manager":{"kept":18446744073709551615},"memory-manager":{"snapshots":{},"snapshot_data":{"state":%q}}},"snapshot_data":{"state":%q}}`,
			`{`+mappings+`,"memory_ranges":{"data":[`+ranges+`]}}`, `{"clock":{"Kvm":[1,2,3,4,5,6,7,8,`+clock+`,0]}}`)
	}
	files := map[string][]byte{
		configFile: []byte(`{"memory":{"zones":[{"file":"memory","shared":true}]}}`),
		stateFile:  []byte(state("14", `{"gpa":0,"length":3221225472}`)),
	}
	read := func(name string) ([]byte, error) { return files[name], nil }
	files, err := driver{}.Seal(read)
	testenv.Must(t, err)
	testenv.Equal(t, "sealed", string(files[stateFile]), state("10", ""))
	testenv.Contains(t, string(files[configFile]), `"shared":false`)

	edited, _, err := driver{}.LoadDiff(read, cowfs.Diff{{Offset: 4096, Length: 4096}, {Offset: 3<<30 - 4096, Length: 12288}})
	testenv.Must(t, err)
	testenv.Equal(t, "with a diff", string(edited[stateFile]), state("10", `{"gpa":4096,"length":4096},{"gpa":3221221376,"length":4096},{"gpa":4294967296,"length":8192}`))
	_, _, err = driver{}.LoadDiff(read, cowfs.Diff{{Offset: 4<<30 - 4096, Length: 8192}})
	testenv.Fails(t, err, nil, "no memory at offset 4294967296")
}
