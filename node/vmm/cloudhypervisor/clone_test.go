package cloudhypervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node/vmm"
)

// The real hypervisor is the judge of these edits, in the driver suite. This keeps their arithmetic.
func TestADiffIsListedByGuestAddressAcrossTheHoleBelow4GiB(t *testing.T) {
	const mappings = `"guest_ram_mappings":[{"file_offset":0,"gpa":0,"size":3221225472},{"file_offset":3221225472,"gpa":4294967296,"size":1073741824}]`
	state := func(clock, ranges string) string {
		return fmt.Sprintf(`{"snapshots":{"cpu-manager":{"kept":18446744073709551615},"memory-manager":{"snapshots":{},"snapshot_data":{"state":%q}}},"snapshot_data":{"state":%q}}`,
			`{`+mappings+`,"memory_ranges":{"data":[`+ranges+`]}}`, `{"clock":{"Kvm":[1,2,3,4,5,6,7,8,`+clock+`,0]}}`)
	}
	files := map[string][]byte{
		configFile: []byte(`{"memory":{"zones":[{"file":"memory","shared":true}]}}`),
		// After copyonwrite, every offset is zero.
		stateFile: []byte(strings.Replace(state("14", `{"gpa":0,"length":3221225472}`), `file_offset\":3221225472`, `file_offset\":0`, 1)),
	}
	read := func(name string) ([]byte, error) { return files[name], nil }
	files, err := driver{}.ExportState(read)
	testenv.Must(t, err)
	testenv.Equal(t, "exported", string(files[stateFile]), state("10", ""))
	testenv.Contains(t, string(files[configFile]), `"shared":false`)

	dir := savedDir(t, files)
	loading, err := driver{}.Load(dir, cowfs.Diff{{Offset: 4096, Length: 4096}, {Offset: 3<<30 - 4096, Length: 12288}})
	testenv.Must(t, err)
	testenv.Equal(t, "with a diff", string(loading.Written[stateFile]), state("10", `{"gpa":4096,"length":4096},{"gpa":3221221376,"length":4096},{"gpa":4294967296,"length":8192}`))
	_, err = driver{}.Load(dir, cowfs.Diff{{Offset: 4<<30 - 4096, Length: 8192}})
	testenv.Fails(t, err, nil, "no memory at offset 4294967296")

	mapping := driver{methods: Methods{CopyOnWrite: true}}
	loading, err = mapping.Load(dir, nil)
	testenv.Must(t, err)
	testenv.Equal(t, "state with no second form is mapped", loading.MapsMemory, false)
	files, err = mapping.ExportState(read)
	testenv.Must(t, err)
	testenv.Equal(t, "for copyonwrite", string(files[mappedPrefix+stateFile]), state("10", `{"gpa":0,"length":3221225472},{"gpa":4294967296,"length":1073741824}`))
	testenv.Contains(t, string(files[mappedPrefix+configFile]), `"file":null`)
	dir = savedDir(t, files)
	for d, want := range map[driver]string{mapping: vmm.MemoryFile, {}: "state/memory-ranges"} {
		loading, err = d.Load(dir, nil)
		testenv.Must(t, err)
		testenv.Equal(t, "memory-ranges", loading.Links[rangesFile], want)
	}
}

func savedDir(t *testing.T, files map[string][]byte) string {
	t.Helper()
	dir := t.TempDir()
	testenv.Must(t, os.Mkdir(filepath.Join(dir, vmm.StateDir), 0o700))
	for name, data := range files {
		testenv.Must(t, os.WriteFile(filepath.Join(dir, vmm.StateDir, name), data, 0o600))
	}
	return dir
}
