package mask

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

const (
	// maxMessage bounds a compressed gRPC message, which has to be held whole. It is gRPC's own default.
	maxMessage  = 4 << 20
	messageCost = 3 * maxMessage
)

// GRPC masks a stream of gRPC messages. It holds back none of a message that has
// ended, since the client may have to answer it. One compressed with coding is passed on plain.
func (s Secrets) GRPC(r io.Reader, coding string, budget Budget) io.Reader {
	var left, held int64
	scan := &scanner{secrets: s}
	piece := make([]byte, 8<<10)
	return &pump{produce: func(dst []byte) ([]byte, error) {
		budget.Free(held)
		held = 0
		if left > 0 {
			n, err := io.ReadFull(r, piece[:min(left, int64(len(piece)))])
			left -= int64(n)
			return scan.next(dst, piece[:n], left == 0), midway(err)
		}
		var head [5]byte
		if _, err := io.ReadFull(r, head[:]); err != nil {
			return dst, err
		}
		size := int64(binary.BigEndian.Uint32(head[1:]))
		if head[0]&1 == 0 {
			left = size
			return append(dst, head[:]...), nil
		}
		if coding != "gzip" && coding != "deflate" {
			return dst, fmt.Errorf("a message is compressed with %.40q, in which secrets can't be masked", coding)
		}
		if err := budget.Reserve(messageCost); err != nil {
			return dst, err
		}
		message, err := inflateMessage(io.LimitReader(r, size), coding)
		if err == nil {
			dst = binary.BigEndian.AppendUint32(append(dst, head[0]&^1), uint32(len(message)))
			for part := range slices.Chunk(message, pieceBytes) {
				dst = scan.next(dst, part, false)
			}
			dst = scan.next(dst, nil, true)
			held = int64(len(message))
		}
		budget.Free(messageCost - held)
		return dst, err
	}}
}

func inflateMessage(compressed io.Reader, coding string) ([]byte, error) {
	plain, err := decoders[coding](compressed)
	if err != nil {
		return nil, midway(err)
	}
	message, err := io.ReadAll(io.LimitReader(plain, maxMessage+1))
	if len(message) > maxMessage {
		return nil, fmt.Errorf("a compressed message is over %d MiB", maxMessage>>20)
	}
	if err == nil {
		_, err = io.Copy(io.Discard, compressed)
	}
	return message, err
}

// midway turns the end of the input into an error, for a place where more must follow.
func midway(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// The parts of a WebSocket frame's first two bytes.
const (
	finalBit     = 0x80
	reservedBits = 0x70
	controlBit   = 0x08
	maskedBit    = 0x80
	binaryFrame  = 0x02
)

var errFrame = errors.New("the server sent a WebSocket frame that is malformed, or needs an extension")

// maxGzipMessage bounds a WebSocket message that is a gzip file, which is held whole.
const maxGzipMessage = 16 << 20

var errLongGzip = fmt.Errorf("a message in gzip is over %d MiB", maxGzipMessage>>20)

// WebSocket masks the frames that a server sends, on a connection with no extensions.
// It may cut a message into other fragments, as an intermediary is allowed to.
func (s Secrets) WebSocket(r io.Reader, budget Budget) io.Reader {
	w := &webSocket{r: r, scan: scanner{secrets: s}, budget: budget}
	return &pump{produce: w.produce}
}

// webSocket is the state of the masking of one connection's frames.
type webSocket struct {
	r           io.Reader
	scan        scanner
	budget      Budget
	piece, sure []byte

	// These describe the data frame that is being read. opcode is zero once a fragment has carried it.
	left   uint64
	final  bool
	opcode byte

	// file is the message so far, while that may be a gzip file. reserved is what it takes from the budget.
	file     []byte
	holding  bool
	reserved int64
}

func (w *webSocket) produce(dst []byte) ([]byte, error) {
	if !w.holding {
		// The last file has been passed on by now.
		w.budget.Free(w.reserved)
		w.reserved = 0
	}
	if w.left == 0 {
		first, size, err := readFrameHead(w.r)
		if err != nil {
			return dst, err
		}
		if first&controlBit != 0 {
			payload := make([]byte, size)
			if _, err := io.ReadFull(w.r, payload); err != nil {
				return dst, midway(err)
			}
			return appendFrame(dst, first, []byte(w.scan.secrets.Text(string(payload)))), nil
		}
		w.left = size
		w.final = first&finalBit != 0
		if opcode := first &^ finalBit; opcode != 0 {
			w.opcode = opcode
			w.holding = w.holding || opcode == binaryFrame
		}
	}
	n := int(min(w.left, 2*pieceBytes))
	w.piece = append(w.piece[:0], make([]byte, n)...)
	if _, err := io.ReadFull(w.r, w.piece); err != nil {
		return dst, midway(err)
	}
	w.left -= uint64(n)
	ended := w.left == 0 && w.final

	piece := w.piece
	if w.holding {
		w.file = append(w.file, piece...)
		start := w.file[:min(len(w.file), len(GzipMagic))]
		if strings.HasPrefix(GzipMagic, string(start)) {
			return w.hold(dst, n, ended)
		}
		piece = w.file
		w.file, w.holding = nil, false
	}
	w.sure = w.scan.next(w.sure[:0], piece, ended)
	return w.appendFragment(dst, w.sure, ended), nil
}

// hold accounts for more bytes of a gzip file, and passes it on once it has ended.
func (w *webSocket) hold(dst []byte, n int, ended bool) ([]byte, error) {
	if len(w.file) > maxGzipMessage {
		return dst, errLongGzip
	}
	// It is held as it came, masked, and in its frame.
	cost := 3 * int64(n)
	if err := w.budget.Reserve(cost); err != nil {
		return dst, err
	}
	w.reserved += cost
	if !ended {
		return dst, nil
	}
	body := w.scan.secrets.Body(bytes.NewReader(w.file), "", w.budget)
	defer body.Close()
	// One that is rewritten can grow.
	limit := 2*len(w.file) + pieceBytes
	w.file, w.holding = nil, false
	masked, err := io.ReadAll(io.LimitReader(body, int64(limit)))
	if err != nil {
		return dst, err
	}
	if len(masked) == limit {
		return dst, ErrCompressedSecret
	}
	return w.appendFragment(dst, masked, true), nil
}

func (w *webSocket) appendFragment(dst, payload []byte, final bool) []byte {
	first := w.opcode
	w.opcode = 0
	if final {
		first |= finalBit
	}
	return appendFrame(dst, first, payload)
}

func readFrameHead(r io.Reader) (first byte, size uint64, err error) {
	var head [2]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return 0, 0, err
	}
	first, size = head[0], uint64(head[1])
	if first&reservedBits != 0 || size&maskedBit != 0 || first&controlBit != 0 && size > 125 {
		return 0, 0, errFrame
	}
	if size < 126 {
		return first, size, nil
	}
	var long [8]byte
	_, err = io.ReadFull(r, long[6*(127-size):])
	return first, binary.BigEndian.Uint64(long[:]), midway(err)
}

func appendFrame(dst []byte, first byte, payload []byte) []byte {
	switch n := len(payload); {
	case n < 126:
		dst = append(dst, first, byte(n))
	case n < 1<<16:
		dst = binary.BigEndian.AppendUint16(append(dst, first, 126), uint16(n))
	default:
		dst = binary.BigEndian.AppendUint64(append(dst, first, 127), uint64(n))
	}
	return append(dst, payload...)
}
