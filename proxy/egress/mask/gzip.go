package mask

import (
	"bufio"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"

	"github.com/klauspost/compress/flate"
)

const (
	// GzipMagic begins every gzip file.
	GzipMagic = "\x1f\x8b\x08"
	// compressorCost is about the memory that one takes.
	compressorCost = 2 << 20
)

// The flags in a gzip header, from RFC 1952.
const (
	hasHeaderCRC = 1 << (iota + 1)
	hasExtra
	hasName
	hasComment
)

var errNotGzip = errors.New("what follows is not gzip")

// gzipState is what it takes to go on from between two blocks of a gzip file. The zero value is between two members.
type gzipState struct {
	inMember bool
	// bits counts those of the next byte that belong to the block before.
	bits   uint8
	window []byte
	// crc and size are of the member so far.
	crc  uint32
	size int64
}

func (s *gzipState) add(plain []byte) {
	s.crc = crc32.Update(s.crc, crc32.IEEETable, plain)
	s.size += int64(len(plain))
}

// gunzipper decodes a gzip file, and tells where its blocks end. Unlike the standard
// library's, it takes a name of any length and checks no checksum, since a guest needn't either.
type gunzipper struct {
	in *bufio.Reader
	// consumed returns the offset in the file.
	consumed func() int
	// reached hears of each checkpoint once all before it has been read. The window is good only for the call.
	reached func(checkpoint)

	// member is nil between two, and memberEnded says that its trailer comes next.
	member      io.Reader
	memberEnded bool
	state       gzipState
	// due is the offset of a checkpoint whose block was still to be read, or zero.
	due int
}

// Read must have room for a whole window, 32 KiB, if the checkpoints are to be right.
func (g *gunzipper) Read(p []byte) (int, error) {
	if g.due > 0 {
		g.reached(checkpoint{offset: g.due, exact: true, state: g.state})
		g.due = 0
	}
	if g.memberEnded {
		_, err := g.in.Discard(8)
		if err != nil {
			return 0, midway(err)
		}
		g.member, g.memberEnded = nil, false
		g.reached(checkpoint{offset: g.consumed(), exact: true})
	}
	if g.member == nil {
		err := g.openMember()
		if err != nil {
			return 0, err
		}
	}
	n, err := g.member.Read(p)
	g.state.add(p[:n])
	if err == io.EOF {
		g.memberEnded = true
		return n, nil
	}
	return n, err
}

func (g *gunzipper) openMember() error {
	err := skipGzipHeader(g.in)
	if err != nil {
		return err
	}
	start := g.consumed()
	g.state = gzipState{inMember: true}
	g.reached(checkpoint{offset: start, exact: true, state: g.state})
	g.member = flate.NewReaderOpts(g.in, flate.WithPartialBlock(), flate.WithEobCallback(func(end flate.InflateCheckpoint) {
		if end.Final {
			return
		}
		g.state.bits = end.BitOffset
		g.state.window = append(g.state.window[:0], end.Window...)
		offset := start + int(end.CompressedOffset)
		if end.UncompressedOffset > g.state.size {
			g.due = offset
			return
		}
		g.reached(checkpoint{offset: offset, exact: true, state: g.state})
	}))
	return nil
}

func skipGzipHeader(in *bufio.Reader) error {
	var head [10]byte
	_, err := io.ReadFull(in, head[:])
	if err != nil && !errors.Is(err, io.ErrUnexpectedEOF) {
		return err
	}
	if err != nil || string(head[:len(GzipMagic)]) != GzipMagic {
		return errNotGzip
	}
	flags := head[3]
	if flags&hasExtra != 0 {
		var size uint16
		err = binary.Read(in, binary.LittleEndian, &size)
		if err == nil {
			_, err = in.Discard(int(size))
		}
	}
	for _, text := range []byte{hasName, hasComment} {
		for b := byte(1); flags&text != 0 && b != 0 && err == nil; {
			b, err = in.ReadByte()
		}
	}
	if flags&hasHeaderCRC != 0 && err == nil {
		_, err = in.Discard(2)
	}
	return midway(err)
}

// rewriteGzip writes the rest of a gzip file from a checkpoint, masked, as the rest of one member.
func rewriteGzip(w io.Writer, rest *bufio.Reader, state gzipState, scan *scanner) error {
	decoder := &gunzipper{in: rest, consumed: func() int { return 0 }, reached: func(checkpoint) {}}
	joint := []byte(GzipMagic + "\x00\x00\x00\x00\x00\x00\xff")
	if state.inMember {
		shared, err := rest.Peek(1)
		if err != nil {
			return midway(err)
		}
		joint = emptyBlockAfter(shared[0], state.bits)
		resume := flate.WithResumeFrom(flate.InflateCheckpoint{BitOffset: state.bits, Window: state.window})
		decoder.member = flate.NewReaderOpts(rest, flate.WithPartialBlock(), resume)
	}
	_, err := w.Write(joint)
	if err != nil {
		return err
	}

	compressor, err := flate.NewWriter(w, flate.DefaultCompression)
	if err != nil {
		return err
	}
	compress := writerFunc(func(plain []byte) (int, error) {
		state.add(plain)
		_, err := compressor.Write(plain)
		if err != nil {
			return 0, err
		}
		// It may be a stream of events.
		return len(plain), compressor.Flush()
	})
	_, err = io.Copy(compress, stream(scan, &source{r: untilGarbage{decoder}}))
	if err != nil {
		return err
	}
	err = compressor.Close()
	if err != nil {
		return err
	}
	return binary.Write(w, binary.LittleEndian, [2]uint32{state.crc, uint32(state.size)})
}

// emptyBlockAfter returns the first bits of a byte, and then an empty stored block, which ends with a whole byte.
func emptyBlockAfter(shared byte, bits uint8) []byte {
	const headerBits = 3
	block := []byte{shared & (1<<bits - 1)}
	if bits+headerBits > 8 {
		block = append(block, 0)
	}
	return append(block, 0, 0, 0xff, 0xff)
}

// untilGarbage ends a gzip file where something else follows it, such as a tape's padding.
type untilGarbage struct{ *gunzipper }

func (u untilGarbage) Read(p []byte) (int, error) {
	n, err := u.gunzipper.Read(p)
	if errors.Is(err, errNotGzip) {
		return n, io.EOF
	}
	return n, err
}
