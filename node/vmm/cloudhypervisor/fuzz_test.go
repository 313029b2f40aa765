package cloudhypervisor

import (
	"encoding/json"
	"errors"
	"testing"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// A hypervisor that a guest has taken over writes these files.
func FuzzSavedState(f *testing.F) {
	f.Add(`{"memory":{"zones":[{"file":"memory","shared":true}]}}`, `{"clock":{"Kvm":[1,2,3,4,5,6,7,8,14,0]}}`,
		`{"guest_ram_mappings":[{"gpa":0,"size":8192,"file_offset":0},{"gpa":65536,"size":8192,"file_offset":8192}]}`)
	f.Add(`null`, `null`, `null`)
	f.Fuzz(func(t *testing.T, config, machine, memory string) {
		var top, manager component
		top.Data.State, manager.Data.State = machine, memory
		inner, _ := json.Marshal(manager)
		top.Snapshots = map[string]json.RawMessage{"memory-manager": inner}
		state, _ := json.Marshal(top)
		files := map[string][]byte{configFile: []byte(config), stateFile: state}
		read := func(name string) ([]byte, error) { return files[name], nil }
		files, err := driver{methods: Methods{CopyOnWrite: true}}.ExportState(read)
		if err != nil {
			return
		}
		var exported map[string]json.RawMessage
		testenv.Must(t, json.Unmarshal(files[configFile], &exported))
		testenv.Contains(t, string(exported["memory"]), `"file":"memory"`, `"shared":false`)

		diff := cowfs.Diff{{Offset: 4096, Length: 8192}}
		loading, err := driver{}.Load(savedDir(t, files), diff)
		if err != nil {
			return
		}
		var listed struct{ Data cowfs.Diff }
		testenv.Must(t, errors.Join(json.Unmarshal(loading.Written[stateFile], &top), json.Unmarshal(top.Snapshots["memory-manager"], &manager), manager.get("memory_ranges", &listed)))
		testenv.Equal(t, "the bytes to copy in", listed.Data.Bytes(), diff.Bytes())
	})
}
