package mask

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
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
	f, piece := filter{secrets: s}, make([]byte, 8<<10)
	return &pump{produce: func(dst []byte) ([]byte, error) {
		budget.Free(held)
		held = 0
		if left > 0 {
			n, err := io.ReadFull(r, piece[:min(left, int64(len(piece)))])
			left -= int64(n)
			return f.next(dst, piece[:n], left == 0), midway(err)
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
			dst = append(binary.BigEndian.AppendUint32(append(dst, head[0]&^1), uint32(len(message))), message...)
			s.hide(dst[len(head):], message)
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
	} else if err == nil {
		_, err = io.Copy(io.Discard, compressed)
	}
	return message, err
}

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
)

var errFrame = errors.New("the server sent a WebSocket frame that is malformed, or needs an extension")

// WebSocket masks the frames that a server sends, on a connection with no extensions.
// It may cut a message into other fragments, as an intermediary is allowed to.
func (s Secrets) WebSocket(r io.Reader) io.Reader {
	var (
		f           = filter{secrets: s}
		piece, sure []byte
	)
	// These describe the data frame that is being read. opcode is zero once a fragment has carried it.
	var (
		left   uint64
		final  bool
		opcode byte
	)
	return &pump{produce: func(dst []byte) ([]byte, error) {
		if left == 0 {
			first, size, err := readFrameHead(r)
			if err != nil {
				return dst, err
			}
			if first&controlBit != 0 {
				payload := make([]byte, size)
				if _, err := io.ReadFull(r, payload); err != nil {
					return dst, midway(err)
				}
				return appendFrame(dst, first, []byte(s.Text(string(payload)))), nil
			}
			left, final, opcode = size, first&finalBit != 0, first&^finalBit
		}
		n := int(min(left, 2*pieceBytes))
		piece = append(piece[:0], make([]byte, n)...)
		if _, err := io.ReadFull(r, piece); err != nil {
			return dst, midway(err)
		}
		first := opcode
		if left, opcode = left-uint64(n), 0; left == 0 && final {
			first |= finalBit
		}
		sure = f.next(sure[:0], piece, first&finalBit != 0)
		return appendFrame(dst, first, sure), nil
	}}
}

func readFrameHead(r io.Reader) (first byte, size uint64, err error) {
	var head [2]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return 0, 0, err
	}
	if first, size = head[0], uint64(head[1]); first&reservedBits != 0 || size&maskedBit != 0 || first&controlBit != 0 && size > 125 {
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
