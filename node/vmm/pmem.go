package vmm

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/node/vmm/jail"
)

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
	all, err := m.readMappings()
	if err != nil {
		return err
	}
	var writable []mapping
	for _, device := range image {
		ofDevice := slices.DeleteFunc(slices.Clone(all), func(m mapping) bool { return !strings.HasSuffix(m.path, "/"+WorkDir+"/"+device.File) })
		if len(ofDevice) == 0 {
			return fmt.Errorf("it has no mapping of %s", device.File)
		}
		writable = append(writable, slices.DeleteFunc(ofDevice, func(m mapping) bool { return !strings.Contains(m.access, "w") })...)
	}
	if len(writable) == 0 {
		return nil
	}
	return m.process.Borrow(ctx, jail.Loan{Thread: m.driver.Traits().MappingThread}, func(t *jail.Thread) error {
		for _, part := range writable {
			if _, err := t.Call(unix.SYS_MPROTECT, uint64(part.address), uint64(part.length), unix.PROT_READ); err != nil {
				return fmt.Errorf("mprotect: %w", err)
			}
		}
		return nil
	})
}
