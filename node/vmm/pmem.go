package vmm

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
)

// mappingThread is the thread of Cloud Hypervisor that maps a machine's memory and starts
// the other threads. Its seccomp filter has to allow mprotect for that.
const mappingThread = "vmm"

// protectRoot makes the hypervisor's mappings of an image's pmem devices read-only.
//
// Cloud Hypervisor maps the file privately and for writing. When a guest reads a page that is
// not in the page cache, KVM fetches it in the background with write access, which copies it into
// memory that counts against the machine's limit and can't be reclaimed. On a read-only mapping
// that fetch fails, and KVM then reads the page as the guest asked.
//
// A guest that writes to the device ends its own machine. The agent marks it read-only, so none does by accident.
func (m *Machine) protectRoot(ctx context.Context, image []ImageDevice) error {
	return m.drive(ctx, func(ctx context.Context, _ Dir) error {
		if err := m.makeReadOnly(ctx, image); err != nil {
			return fmt.Errorf("make its mapping of the root disk read-only: %w", err)
		}
		return nil
	})
}

func (m *Machine) makeReadOnly(ctx context.Context, image []ImageDevice) error {
	f, err := os.Open(fmt.Sprintf("/proc/%d/maps", m.PID()))
	if err != nil {
		return err
	}
	defer f.Close()
	maps, err := io.ReadAll(io.LimitReader(f, maxMapsBytes))
	if err != nil {
		return err
	}
	for _, device := range image {
		writable, err := findWritable(bytes.NewReader(maps), device.File)
		if err != nil {
			return err
		}
		for _, part := range writable {
			if err := m.process.MakeReadOnly(ctx, mappingThread, uint64(part.address), uint64(part.length)); err != nil {
				return err
			}
		}
	}
	return nil
}

// findWritable returns the writable mappings of a file in the working directory. It is an error if the file is not mapped at all.
func findWritable(maps io.Reader, file string) (writable []mapping, err error) {
	mapped := false
	lines := bufio.NewScanner(maps)
	for lines.Scan() {
		if !strings.HasSuffix(strings.TrimSuffix(lines.Text(), " (deleted)"), "/"+WorkDir+"/"+file) {
			continue
		}
		var (
			start, end int64
			access     string
		)
		if _, err := fmt.Sscanf(lines.Text(), "%x-%x %s", &start, &end, &access); err != nil {
			return nil, err
		}
		mapped = true
		if strings.Contains(access, "w") {
			writable = append(writable, mapping{address: start, length: end - start})
		}
	}
	if err := lines.Err(); err != nil {
		return nil, err
	}
	if !mapped {
		return nil, errors.New("it has no such mapping")
	}
	return writable, nil
}
