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
	"github.com/warren-sandbox/warren/node/vmm/jail"
)

// cloneVersion is the release whose insides this file relies on. It has no
// copy-on-write restore and no partial snapshot, but it can be led into both:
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
const cloneVersion = "v53.0"

// memoryOpensAmong lets a clone give memory back. When a guest reports free pages, this
// release punches a hole in the zone's file, and drops its own copies only if that works.
// A clone's file is shared and read-only, so the jail has the punch succeed and do nothing.
// The disk needs real holes, and a seccomp filter knows files only by their descriptors.
// The memory's come at about 31, and only the four after them are sure to stay open.
var memoryOpensAmong = jail.Descriptors{From: 29, To: 34}

const (
	configFile = "config.json"
	stateFile  = "state.json"
	rangesFile = "memory-ranges"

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

func (driver) Seal(read func(string) ([]byte, error)) (map[string][]byte, error) {
	config, err := read(configFile)
	if err == nil {
		config, err = editConfig(config, func(c map[string]any) error { return errors.Join(makePrivate(c), setLimiter(c, nil)) })
	}
	if err != nil {
		return nil, err
	}
	state, err := editState(read, func(top *component) error { return errors.Join(top.stopClock(), top.copyIn(nil)) })
	return map[string][]byte{configFile: config, stateFile: state, rangesFile: nil}, err
}

func (driver) LoadDiff(read func(string) ([]byte, error), diff cowfs.Diff) (map[string][]byte, string, error) {
	state, err := editState(read, func(top *component) error { return top.copyIn(diff) })
	return map[string][]byte{stateFile: state}, rangesFile, err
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

func makePrivate(config map[string]any) error {
	memory, _ := config["memory"].(map[string]any)
	zones, _ := memory["zones"].([]any)
	var zone map[string]any
	if len(zones) == 1 {
		zone, _ = zones[0].(map[string]any)
	}
	if zone["file"] != vmm.MemoryFile {
		return errors.New("the machine's memory is not one file")
	}
	zone["shared"] = false
	return nil
}

// component is a node of state.json. Its own state is JSON inside a string.
type component struct {
	Snapshots map[string]json.RawMessage `json:"snapshots"`
	Data      struct {
		State string `json:"state"`
	} `json:"snapshot_data"`
}

func editState(read func(string) ([]byte, error), edit func(*component) error) ([]byte, error) {
	data, err := read(stateFile)
	if err != nil {
		return nil, err
	}
	var top component
	if err = json.Unmarshal(data, &top); err == nil {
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

// copyIn lists a diff, by the guest's addresses, as the memory to be copied in.
func (c *component) copyIn(diff cowfs.Diff) error {
	const name = "memory-manager"
	var (
		manager  component
		mappings []struct {
			GPA, Size  int64
			FileOffset int64 `json:"file_offset"`
		}
	)
	if err := errors.Join(json.Unmarshal(c.Snapshots[name], &manager), manager.get("guest_ram_mappings", &mappings)); err != nil {
		return err
	}
	ranges := []map[string]int64{}
	for _, r := range diff {
		for _, m := range mappings {
			if into := r.Offset - m.FileOffset; r.Length > 0 && into >= 0 && into < m.Size {
				length := min(r.Length, m.Size-into)
				ranges = append(ranges, map[string]int64{"gpa": m.GPA + into, "length": length})
				r.Offset, r.Length = r.Offset+length, r.Length-length
			}
		}
		if r.Length > 0 {
			return fmt.Errorf("the guest has no memory at offset %d", r.Offset)
		}
	}
	err := manager.set("memory_ranges", map[string]any{"data": ranges})
	if err == nil {
		c.Snapshots[name], err = json.Marshal(manager)
	}
	return err
}
