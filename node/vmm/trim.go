package vmm

import (
	"context"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/node/vmm/jail"
)

// DirtyBlocks returns the blocks of which the guest had written half or more when the saving began.
func (s *Saving) DirtyBlocks() (blocks wire.Blocks) {
	written := map[int]int64{}
	for _, r := range s.estimate {
		for at, end := r.Offset, r.Offset+r.Length; at < end; {
			block := int(at / blockBytes)
			next := min(int64(block+1)*blockBytes, end)
			written[block] += next - at
			at = next
		}
	}
	for block, bytes := range written {
		if bytes >= blockBytes/2 {
			blocks.Add(block)
		}
	}
	return blocks
}

// Discard frees blocks of the machine's memory, which then are not saved. The guest must keep them out of use meanwhile.
// A guest that names others harms only itself.
func (s *Saving) Discard(ctx context.Context, blocks wire.Blocks) error {
	var ranges cowfs.Diff
	for block := range blocks.All() {
		ranges.Add(int64(block)*blockBytes, blockBytes)
	}
	if len(ranges) == 0 {
		return nil
	}
	if err := s.m.drive(ctx, s.m.driver.Ping); err != nil {
		return err
	}
	err := s.m.borrow(ctx, func(t *jail.Thread) error {
		for _, r := range ranges {
			for address, length := range s.ram.places(r.Offset, r.Length) {
				// The guest's hold ends some time after its call does.
				if ctx.Err() != nil {
					return context.Cause(ctx)
				}
				if _, err := t.Call(unix.SYS_MADVISE, uint64(address), uint64(length), unix.MADV_DONTNEED); err != nil {
					return fmt.Errorf("free the guest's unused memory: %w", err)
				}
			}
		}
		return nil
	})
	if err == nil && s.buffer == nil {
		s.takeBuffer(max(s.estimate.Bytes()-ranges.Bytes(), 0) + bufferSlack)
	}
	return err
}
