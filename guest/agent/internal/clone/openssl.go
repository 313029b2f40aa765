package clone

import (
	"encoding/binary"
	"math"
)

// Each of OpenSSL's generators holds the pid under which it last ran, as fork_id, and takes a new
// seed when getpid returns another. Clones have the same pids, and no setting or symbol reaches
// that field in a library that is linked statically, as in Node. But fixed limits follow it, by
// which it can be found in memory. These are offsets from max_request, on 64-bit machines, in
// struct prov_drbg_st of OpenSSL 3 and struct rand_drbg_st of 1.1.1.
const (
	atForkID111     = -32
	atForkID3       = -16
	atStrength      = -8
	atMinEntropyLen = 8
	atMaxEntropyLen = 16
	atMaxPersLen    = 40
	atMaxAdinLen    = 48

	// windowSize spans those fields, and max_request is at anchor within it.
	anchor     = -atForkID111
	windowSize = anchor + atMaxAdinLen + 8

	maxRequest = 1 << 16
)

const (
	// scanBytes is how much memory is read at a time.
	scanBytes = 64 << 10
	// maxScanned leaves out the terabytes that a sanitizer reserves, whose pages would take minutes to list.
	maxScanned = 256 << 30
	// largeBlock is the least size of a block from malloc that is taken to hold only data.
	largeBlock = 1 << 20
)

// scanner finds OpenSSL's generators. Its buffer is made on first use, so a template doesn't hold one.
type scanner struct{ buf []byte }

// expireGenerators makes each of a process's generators take a new seed at its next use. The
// original does so too, which keeps a snapshot from telling what it will draw. Any moment is safe
// for this: OpenSSL only compares the field with its pid, and sets it before it asks for a seed.
func (s *scanner) expireGenerators(p process) error {
	ownPID, err := p.ownPID()
	if err != nil {
		return err
	}
	var fields []span
	for _, m := range p.mappings {
		if !m.writable || m.size() > maxScanned {
			continue
		}
		addresses, err := s.scan(p.pid, m, ownPID)
		if err != nil {
			return err
		}
		for _, address := range addresses {
			fields = append(fields, span{address, address + 4})
		}
	}
	return zero(p.pid, fields)
}

// scan returns the address of each fork_id in a mapping.
func (s *scanner) scan(pid int, m mapping, ownPID uint32) (addresses []uint64, _ error) {
	if s.buf == nil {
		s.buf = make([]byte, scanBytes+windowSize-8)
	}
	spans, err := usedSpans(pid, m)
	if err != nil {
		return nil, err
	}
	var next uint64
	for _, used := range spans {
		for next = max(next, used.start); next < used.end; {
			at := next
			// Reads overlap, so that each window is whole in one of them.
			data, err := read(pid, at, s.buf[:min(uint64(len(s.buf)), used.end-at)])
			if err != nil {
				return nil, err
			}
			next = min(at+scanBytes, used.end)
			if offset, size := findLargeBlock(data, m.end-at); size > 0 && !m.heap {
				data = data[:offset]
				next = at + offset + size
			}
			for _, offset := range findForkIDs(data, ownPID) {
				addresses = append(addresses, at+uint64(offset))
			}
		}
	}
	return addresses, nil
}

// findLargeBlock looks in data, which starts at a page, for a block that glibc's malloc has mapped
// by itself and that ends within room. Arrays and tensors are such blocks, and are most of a large
// process, so passing over them keeps a capture quick. size is zero if there is none.
func findLargeBlock(data []byte, room uint64) (offset, size uint64) {
	const headerSize, isMapped = 16, 2
	for ; offset+headerSize <= uint64(len(data)); offset += pageSize {
		previous := binary.NativeEndian.Uint64(data[offset:])
		size = binary.NativeEndian.Uint64(data[offset+8:]) ^ isMapped
		if previous == 0 && size%pageSize == 0 && size >= largeBlock && size <= room-offset {
			return offset, size
		}
	}
	return 0, 0
}

// findForkIDs returns where data holds the fork_id of a generator that last ran under that pid.
// One that has another pid there will take a new seed anyway.
func findForkIDs(data []byte, pid uint32) (offsets []int) {
	word := func(offset int) uint64 { return binary.NativeEndian.Uint64(data[offset:]) }
	half := func(offset int) uint32 { return binary.NativeEndian.Uint32(data[offset:]) }
	for at := anchor; at-anchor+windowSize <= len(data); at += 8 {
		if word(at) != maxRequest {
			continue
		}
		strength := uint64(half(at + atStrength))
		isGenerator := (strength == 128 || strength == 192 || strength == 256) &&
			word(at+atMinEntropyLen) == strength/8 &&
			word(at+atMaxEntropyLen) == math.MaxInt32 &&
			word(at+atMaxPersLen) == math.MaxInt32 &&
			word(at+atMaxAdinLen) == math.MaxInt32
		switch {
		case !isGenerator:
		case half(at+atForkID3) == pid:
			offsets = append(offsets, at+atForkID3)
		case half(at+atForkID111) == pid:
			offsets = append(offsets, at+atForkID111)
		}
	}
	return offsets
}
