package cloudhypervisor

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/warren-sandbox/warren/cowfs"
)

const (
	memoryManager = "memory-manager"
	mappingsField = "guest_ram_mappings"
	// maxMappings is more than the two that a guest has.
	maxMappings = 16

	// clockFlags is the byte of a kvm_clock_data that holds KVM_CLOCK_REALTIME.
	clockFlags    = 8
	clockRealtime = 1 << 2
)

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
		for _, m := range mappings {
			ranges = append(ranges, memoryRange{GPA: m.GPA, Length: m.Size})
		}
		return ranges, nil
	})
}

// listRanges sets what memory-ranges holds. pick gets the mappings in the order of the memory file.
func (c *component) listRanges(pick func([]mapping) ([]memoryRange, error)) error {
	return c.editMemory(func(manager *component) error {
		var mappings []mapping
		if err := manager.get(mappingsField, &mappings); err != nil {
			return err
		}
		slices.SortFunc(mappings, func(a, b mapping) int { return cmp.Compare(a.FileOffset, b.FileOffset) })
		ranges, err := pick(mappings)
		if err != nil {
			return err
		}
		return manager.set("memory_ranges", map[string]any{"data": ranges})
	})
}

// placeInFile gives each mapping its offset in the memory file, where they lie in the order of their addresses.
// A machine that copyonwrite restored says zero for all, which would restore without an error and corrupt the guest.
func (c *component) placeInFile() error {
	return c.editMemory(func(manager *component) error {
		var (
			mappings []mapping
			whole    []map[string]json.RawMessage
		)
		if err := manager.get(mappingsField, &mappings); err != nil {
			return err
		}
		if err := manager.get(mappingsField, &whole); err != nil {
			return err
		}
		// The hypervisor that wrote these may be a guest's by now.
		if len(mappings) > maxMappings || slices.ContainsFunc(whole, func(m map[string]json.RawMessage) bool { return m == nil }) {
			return errors.New("its list of mappings is malformed")
		}
		for i, m := range mappings {
			var offset int64
			for _, other := range mappings {
				if other.GPA < m.GPA {
					offset += other.Size
				}
			}
			whole[i]["file_offset"] = strconv.AppendInt(nil, offset, 10)
		}
		return manager.set(mappingsField, whole)
	})
}

func (c *component) editMemory(edit func(manager *component) error) (err error) {
	var manager component
	if err := json.Unmarshal(c.Snapshots[memoryManager], &manager); err != nil {
		return err
	}
	if err := edit(&manager); err != nil {
		return err
	}
	c.Snapshots[memoryManager], err = json.Marshal(manager)
	return err
}
