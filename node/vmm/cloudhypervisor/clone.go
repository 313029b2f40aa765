package cloudhypervisor

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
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
	mappedPrefix  = "mapped-"
	memoryManager = "memory-manager"

	// clockFlags is the byte of a kvm_clock_data that holds KVM_CLOCK_REALTIME.
	clockFlags    = 8
	clockRealtime = 1 << 2
)

func memory(p vmm.Plan) *api.MemoryConfig {
	return &api.MemoryConfig{Zones: &[]api.MemoryZoneConfig{{Id: "ram", Size: p.Shape.MemBytes, File: new(vmm.MemoryFile), Shared: new(p.Origin == vmm.TemplateBoot)}}}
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

func (d driver) Seal(read func(string) ([]byte, error)) (map[string][]byte, error) {
	config, err := read(configFile)
	if err != nil {
		return nil, err
	}
	// The node's own settings are no part of saved state.
	config, err = editConfig(config, func(c map[string]any) error {
		return errors.Join(setZoneFile(c, vmm.MemoryFile), applySettings(c, vmm.Settings{}))
	})
	if err != nil {
		return nil, err
	}
	state, err := read(stateFile)
	if err != nil {
		return nil, err
	}
	state, err = editState(state, func(top *component) error { return errors.Join(top.stopClock(), top.copyIn(nil)) })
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
	return vmm.Loading{Links: map[string]string{configFile: saved(configFile), stateFile: saved(stateFile), rangesFile: saved(rangesFile)}}, nil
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
	zone["file"], zone["shared"] = file, false
	return nil
}

// component is a node of state.json. Its own state is JSON inside a string.
type component struct {
	Snapshots map[string]json.RawMessage `json:"snapshots"`
	Data      struct {
		State string `json:"state"`
	} `json:"snapshot_data"`
}

func editState(saved []byte, edit func(*component) error) ([]byte, error) {
	var top component
	err := json.Unmarshal(saved, &top)
	if err == nil {
		err = edit(&top)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", stateFile, err)
	}
	return json.Marshal(top)
}

func (c *component) get(field string, v any) error {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal([]byte(c.Data.State), &fields); err != nil {
		return err
	}
	if err := json.Unmarshal(fields[field], v); err != nil {
		return fmt.Errorf("%s: %w", field, err)
	}
	return nil
}

// set is for a component that [component.get] has read.
func (c *component) set(field string, v any) (err error) {
	fields := map[string]json.RawMessage{}
	_ = json.Unmarshal([]byte(c.Data.State), &fields)
	if fields[field], err = json.Marshal(v); err != nil {
		return err
	}
	state, err := json.Marshal(fields)
	c.Data.State = string(state)
	return err
}

// stopClock keeps KVM from adding the time spent saved to the guest's monotonic
// clock. Every timer would then fire at once: commands' timeouts, and the one
// that thaws an abandoned capture, before the guest has new entropy.
func (c *component) stopClock() error {
	var clock struct{ Kvm []int }
	if err := c.get("clock", &clock); err != nil {
		return err
	}
	if len(clock.Kvm) <= clockFlags {
		return errors.New("it has no KVM clock")
	}
	clock.Kvm[clockFlags] &^= clockRealtime
	return c.set("clock", clock)
}

// mapping is a part of the guest's memory, and its place in the memory file.
type mapping struct {
	GPA, Size  int64
	FileOffset int64 `json:"file_offset"`
}

// memoryRange is a part of the guest's memory that memory-ranges holds. The file has them end to end.
type memoryRange struct {
	GPA    int64 `json:"gpa"`
	Length int64 `json:"length"`
}

// copyIn lists a diff, by the guest's addresses, as the memory to be copied in.
func (c *component) copyIn(diff cowfs.Diff) error {
	return c.listRanges(func(mappings []mapping) ([]memoryRange, error) {
		ranges := []memoryRange{}
		for _, r := range diff {
			for _, m := range mappings {
				if into := r.Offset - m.FileOffset; r.Length > 0 && into >= 0 && into < m.Size {
					length := min(r.Length, m.Size-into)
					ranges = append(ranges, memoryRange{GPA: m.GPA + into, Length: length})
					r.Offset, r.Length = r.Offset+length, r.Length-length
				}
			}
			if r.Length > 0 {
				return nil, fmt.Errorf("the guest has no memory at offset %d", r.Offset)
			}
		}
		return ranges, nil
	})
}

// mapAll lists all of the guest's memory, in the order of the memory file.
func (c *component) mapAll() error {
	return c.listRanges(func(mappings []mapping) (ranges []memoryRange, err error) {
		var offset int64
		for _, m := range mappings {
			if m.FileOffset != offset {
				return nil, errors.New("the guest's memory doesn't lie end to end in its file")
			}
			ranges = append(ranges, memoryRange{GPA: m.GPA, Length: m.Size})
			offset += m.Size
		}
		return ranges, nil
	})
}

// listRanges sets what memory-ranges holds. pick gets the mappings in the order of the memory file.
func (c *component) listRanges(pick func([]mapping) ([]memoryRange, error)) error {
	var (
		manager  component
		mappings []mapping
	)
	if err := errors.Join(json.Unmarshal(c.Snapshots[memoryManager], &manager), manager.get("guest_ram_mappings", &mappings)); err != nil {
		return err
	}
	slices.SortFunc(mappings, func(a, b mapping) int { return cmp.Compare(a.FileOffset, b.FileOffset) })
	ranges, err := pick(mappings)
	if err != nil {
		return err
	}
	if err := manager.set("memory_ranges", map[string]any{"data": ranges}); err != nil {
		return err
	}
	c.Snapshots[memoryManager], err = json.Marshal(manager)
	return err
}
