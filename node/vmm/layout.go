package vmm

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/warren-sandbox/warren/node/vmm/jail"
)

const (
	// maxMapsBytes bounds the list of a hypervisor's mappings.
	maxMapsBytes = 16 << 20
	// nextMemoryFile is the name of a new [MemoryFile] until the machine has wholly moved onto it.
	nextMemoryFile = MemoryFile + "-next"
)

// mapsMemory matches the memory file, under its own name or one that a [Loader] gave it.
var mapsMemory = regexp.MustCompile(`/` + WorkDir + `/(` + MemoryFile + `|` + nextMemoryFile + `|` + StateDir + `/[^/]+)$`)

// layout says where a hypervisor has its guest's memory.
type layout struct {
	// regions are in the order of the memory file. A guest over 3 GiB has two. Each begins with
	// a private mapping of the file, and may go on with anonymous memory where the file has holes.
	regions []region
	// halfMoved says that a move onto another file was cut short, so that any page may differ from the memory file.
	halfMoved bool
	// process has all the hypervisor's mappings.
	process []mapping
}

// region is where the hypervisor has a part of a file.
type region struct{ offset, address, length int64 }

// mapping is a line of a process's maps.
type mapping struct {
	region
	access, path string
	deleted      bool
}

func (m *Machine) readMappings() ([]mapping, error) {
	maps, err := os.Open(fmt.Sprintf("/proc/%d/maps", m.PID()))
	if err != nil {
		return nil, err
	}
	defer maps.Close()
	// Open files stay with their process, so this rules out another holder of the pid.
	if !m.process.Alive() {
		return nil, jail.ErrGone
	}
	return parseMappings(io.LimitReader(maps, maxMapsBytes))
}

func parseMappings(maps io.Reader) (all []mapping, _ error) {
	const addresses, access, offset, path = 0, 1, 2, 5
	lines := bufio.NewScanner(maps)
	for lines.Scan() {
		fields := strings.SplitN(lines.Text()+" ", " ", path+1)
		if len(fields) <= path {
			return nil, errors.New("a line of its maps is cut short")
		}
		from, to, _ := strings.Cut(fields[addresses], "-")
		start, startErr := strconv.ParseInt(from, 16, 64)
		end, endErr := strconv.ParseInt(to, 16, 64)
		at, offsetErr := strconv.ParseInt(fields[offset], 16, 64)
		// The kernel's own page is above the largest number.
		if errors.Join(startErr, endErr, offsetErr) == nil && 0 <= start && start < end && at >= 0 {
			name, deleted := strings.CutSuffix(strings.TrimSpace(fields[path]), " (deleted)")
			all = append(all, mapping{region{at, start, end - start}, fields[access], name, deleted})
		}
	}
	return all, lines.Err()
}

func (m *Machine) readLayout() (layout, error) {
	mappings, err := m.readMappings()
	if err != nil {
		return layout{}, err
	}
	return findLayout(mappings, m.Shape().MemBytes)
}

// findLayout takes all of a process's mappings, in the order of their addresses.
func findLayout(all []mapping, size int64) (layout, error) {
	l := layout{process: all}
	ofFile := slices.DeleteFunc(slices.Clone(all), func(m mapping) bool { return !mapsMemory.MatchString(m.path) })
	slices.SortFunc(ofFile, func(a, b mapping) int { return cmp.Compare(a.offset, b.offset) })
	var end int64
	for _, m := range ofFile {
		if m.offset < end || m.length > size-m.offset {
			return layout{}, errors.New("its mappings overlap, or pass its end")
		}
		end = m.offset + m.length
		l.halfMoved = l.halfMoved || strings.HasSuffix(m.path, nextMemoryFile)
		if n := len(l.regions); n > 0 {
			last := &l.regions[n-1]
			if m.address-m.offset == last.address-last.offset {
				continue
			}
			last.length = m.offset - last.offset
		}
		l.regions = append(l.regions, region{m.offset, m.address, size - m.offset})
	}
	if len(l.regions) == 0 || l.regions[0].offset != 0 {
		return layout{}, errors.New("its mappings leave a gap at its start")
	}
	for _, r := range l.regions {
		if err := r.checkMapped(all); err != nil {
			return layout{}, err
		}
	}
	return l, nil
}

// checkMapped checks that all of a region is private, and is either anonymous or its own part of the memory file.
func (r region) checkMapped(all []mapping) error {
	var covered int64
	for _, m := range all {
		at := r.address + covered
		if covered >= r.length || at < m.address || at >= m.address+m.length {
			continue
		}
		inPlace := mapsMemory.MatchString(m.path) && m.address-m.offset == r.address-r.offset
		if m.access != "rw-p" || m.path != "" && !inPlace {
			return errors.New("it is not a private mapping of its file")
		}
		covered = m.address + m.length - r.address
	}
	if covered < r.length {
		return fmt.Errorf("its mappings leave a gap at offset %d", r.offset+covered)
	}
	return nil
}

// places yields the address and length of each part of a range.
func (l layout) places(offset, length int64) iter.Seq2[int64, int64] {
	return func(yield func(int64, int64) bool) {
		for _, r := range l.regions {
			start := max(offset, r.offset)
			end := min(offset+length, r.offset+r.length)
			if start < end && !yield(r.address+start-r.offset, end-start) {
				return
			}
		}
	}
}

// GuestMemory returns the ranges of addresses at which the hypervisor with that pid has its guest's memory.
func GuestMemory(pid int, size int64) (iter.Seq2[int64, int64], error) {
	maps, err := os.Open(fmt.Sprintf("/proc/%d/maps", pid))
	if err != nil {
		return nil, err
	}
	defer maps.Close()
	mappings, err := parseMappings(maps)
	if err != nil {
		return nil, err
	}
	l, err := findLayout(mappings, size)
	return l.places(0, size), err
}
