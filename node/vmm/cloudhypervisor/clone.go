package cloudhypervisor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/node/vmm/cloudhypervisor/internal/api"
)

// This file relies on Cloud Hypervisor's insides, which package qualify checks in each build.
// No release maps a diff over shared memory or saves only dirty pages, but it can be led into both:
//
//   - It saves no memory for a zone that is a shared mapping of a file, because
//     the file already holds it.
//   - It writes config.json and state.json before memory-ranges, and gives up,
//     unharmed, if that file exists.
//   - It restores a zone by mapping the zone's file as config.json says. Then it
//     copies in, from memory-ranges, the ranges that state.json lists.
//
// So a template runs on a shared file, any other machine is saved without its
// memory, and a clone is told to map the file privately and to copy only a diff.
//
// With [Methods.CopyOnWrite], a clone that has no diff is given a zone with no file, and the
// memory file as memory-ranges. Saved state holds that second form beside the first.

const (
	configFile = "config.json"
	stateFile  = "state.json"
	rangesFile = "memory-ranges"
	// mappedPrefix marks the config.json and state.json that copyonwrite takes.
	mappedPrefix = "mapped-"
)

func memory(p vmm.Plan) *api.MemoryConfig {
	zone := api.MemoryZoneConfig{Id: "ram", Size: p.Shape.MemBytes, File: new(vmm.MemoryFile), Shared: new(p.Origin == vmm.TemplateBoot)}
	return &api.MemoryConfig{Zones: &[]api.MemoryZoneConfig{zone}}
}

func (driver) Save(ctx context.Context, dir vmm.Dir) error {
	work, err := os.OpenRoot(string(dir))
	if err != nil {
		return err
	}
	defer work.Close()
	obstacle, err := work.OpenFile(filepath.Join(vmm.StateDir, rangesFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o444)
	if err != nil {
		return err
	}
	_ = obstacle.Close()
	err = check(connect(dir).SnapshotVM(ctx, api.VmSnapshotConfig{DestinationUrl: new(stateURL)}))
	if err != nil && strings.Contains(err.Error(), "Error creating memory snapshot file") && strings.Contains(err.Error(), "File exists") {
		return nil
	}
	return err
}

func (d driver) ExportState(read func(string) ([]byte, error)) (map[string][]byte, error) {
	config, err := read(configFile)
	if err != nil {
		return nil, err
	}
	// The node's own settings are no part of saved state.
	config, err = editConfig(config, func(c map[string]any) error {
		if err := setZoneFile(c, vmm.MemoryFile); err != nil {
			return err
		}
		return applySettings(c, vmm.Settings{})
	})
	if err != nil {
		return nil, err
	}
	state, err := read(stateFile)
	if err != nil {
		return nil, err
	}
	state, err = editState(state, func(top *component) error {
		if err := top.stopClock(); err != nil {
			return err
		}
		if err := top.placeInFile(); err != nil {
			return err
		}
		return top.copyIn(nil)
	})
	if err != nil {
		return nil, err
	}
	files := map[string][]byte{configFile: config, stateFile: state, rangesFile: nil}
	if !d.methods.CopyOnWrite {
		return files, nil
	}
	files[mappedPrefix+configFile], err = editConfig(config, func(c map[string]any) error { return setZoneFile(c, nil) })
	if err != nil {
		return nil, err
	}
	files[mappedPrefix+stateFile], err = editState(state, (*component).mapAll)
	return files, err
}

func (d driver) Load(dir string, diff cowfs.Diff) (vmm.Loading, error) {
	saved := func(name string) string { return filepath.Join(vmm.StateDir, name) }
	if len(diff) > 0 {
		state, err := os.ReadFile(filepath.Join(dir, saved(stateFile)))
		if err != nil {
			return vmm.Loading{}, err
		}
		state, err = editState(state, func(top *component) error { return top.copyIn(diff) })
		return vmm.Loading{
			Links:   map[string]string{configFile: saved(configFile), rangesFile: vmm.DiffFile},
			Written: map[string][]byte{stateFile: state},
		}, err
	}
	if _, err := os.Stat(filepath.Join(dir, saved(mappedPrefix+stateFile))); err == nil && d.methods.CopyOnWrite {
		return vmm.Loading{MapsMemory: true, Links: map[string]string{
			configFile: saved(mappedPrefix + configFile), stateFile: saved(mappedPrefix + stateFile), rangesFile: vmm.MemoryFile,
		}}, nil
	}
	return vmm.Loading{Links: map[string]string{
		configFile: saved(configFile), stateFile: saved(stateFile), rangesFile: saved(rangesFile),
	}}, nil
}

// editConfig edits config.json as it is. The API's types would drop the fields that only saved configurations have.
func editConfig(saved []byte, edit func(config map[string]any) error) ([]byte, error) {
	var config map[string]any
	decoder := json.NewDecoder(bytes.NewReader(saved))
	decoder.UseNumber()
	if err := decoder.Decode(&config); err != nil {
		return nil, fmt.Errorf("%s: %w", configFile, err)
	}
	if err := edit(config); err != nil {
		return nil, err
	}
	return json.Marshal(config)
}

// setZoneFile makes the machine's one zone a private mapping of a file, or with nil of none.
func setZoneFile(config map[string]any, file any) error {
	memory, _ := config["memory"].(map[string]any)
	zones, _ := memory["zones"].([]any)
	var zone map[string]any
	if len(zones) == 1 {
		zone, _ = zones[0].(map[string]any)
	}
	if zone == nil {
		return errors.New("the machine's memory is not one zone")
	}
	zone["file"] = file
	zone["shared"] = false
	return nil
}
