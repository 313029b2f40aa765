package command

import "unicode/utf8"

// maxRing is how much of a stream can be replayed.
const maxRing = 4 << 20

// ring holds the end of a stream. It starts empty and grows while there is room.
type ring struct {
	// data holds the byte at offset i at index i % len(data).
	data       []byte
	start, end int64
}

// grow makes room for n more bytes if reserve allows it. It insists on enough
// for those n alone.
func (r *ring) grow(n int, reserve func(n int64, force bool) bool) {
	held := int(r.end - r.start)
	size := max(len(r.data), 256)
	for size < held+n && size < maxRing {
		size *= 2
	}
	if size == len(r.data) {
		return
	}
	if !reserve(int64(size-len(r.data)), false) {
		size = n
		if size <= len(r.data) {
			return
		}
		reserve(int64(size-len(r.data)), true)
	}
	old := r.read(nil, r.start, held, false)
	r.data = make([]byte, size)
	r.end = r.start
	r.write(old)
}

// write adds p, which fits, over the oldest bytes.
func (r *ring) write(p []byte) {
	n := copy(r.data[r.end%int64(len(r.data)):], p)
	copy(r.data, p[n:])
	r.end += int64(len(p))
	r.start = max(r.start, r.end-int64(len(r.data)))
}

// read appends up to limit bytes from offset on. With text, it ends on a whole character.
func (r *ring) read(to []byte, offset int64, limit int, text bool) []byte {
	end := min(offset+int64(limit), r.end)
	for text && !r.boundary(end) {
		end--
	}
	for offset < end {
		part := r.data[offset%int64(len(r.data)):]
		part = part[:min(int64(len(part)), end-offset)]
		to = append(to, part...)
		offset += int64(len(part))
	}
	return to
}

// resume returns the nearest place to offset at which a reader can start.
func (r *ring) resume(offset int64, text bool) int64 {
	offset = min(max(offset, r.start), r.end)
	for text && !r.boundary(offset) {
		offset++
	}
	return offset
}

// midLine reports whether the stream's last line lacks its newline.
func (r *ring) midLine() bool {
	return r.end > 0 && r.data[(r.end-1)%int64(len(r.data))] != '\n'
}

func (r *ring) boundary(offset int64) bool {
	return offset == r.end || utf8.RuneStart(r.data[offset%int64(len(r.data))])
}
