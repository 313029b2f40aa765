package cloudhypervisor

import (
	"bytes"
	"encoding/json"
	"errors"

	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/node/vmm/cloudhypervisor/internal/api"
)

// cloneVersion is the release whose insides this file relies on. It has no
// copy-on-write restore, but it can be led into one:
//
//   - It saves no memory for a zone that is a shared mapping of a file, because
//     the file already holds it.
//   - It restores a zone by mapping the zone's file as config.json says, and then
//     copying in whatever data memory-ranges holds.
//
// So a template runs on a shared file, and its clones are told that the mapping
// is private and that there is nothing to copy.
const cloneVersion = "v53.0"

const (
	configFile = "config.json"
	stateFile  = "state.json"
	rangesFile = "memory-ranges"
)

func templateMemory(size int64) *api.MemoryConfig {
	return &api.MemoryConfig{Zones: &[]api.MemoryZoneConfig{{Id: "ram", Size: size, File: new(vmm.MemoryFile), Shared: new(true)}}}
}

func (driver) Seal(read func(string) ([]byte, error)) (map[string][]byte, error) {
	state, err := read(stateFile)
	if err != nil {
		return nil, err
	}
	saved, err := read(configFile)
	if err != nil {
		return nil, err
	}
	// The API's types would drop the fields that only saved configurations have.
	var config map[string]any
	decoder := json.NewDecoder(bytes.NewReader(saved))
	decoder.UseNumber()
	if err := decoder.Decode(&config); err != nil {
		return nil, err
	}
	memory, _ := config["memory"].(map[string]any)
	zones, _ := memory["zones"].([]any)
	var zone map[string]any
	if len(zones) == 1 {
		zone, _ = zones[0].(map[string]any)
	}
	if zone["file"] != vmm.MemoryFile || zone["shared"] != true {
		return nil, errors.New("the machine's memory is not one shared file")
	}
	zone["shared"] = false
	private, err := json.Marshal(config)
	return map[string][]byte{configFile: private, stateFile: state, rangesFile: nil}, err
}
