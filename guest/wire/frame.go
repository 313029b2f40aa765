package wire

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// Type says what a frame holds. A frame is its type in one byte, the length of
// its payload in four, big-endian, and the payload.
type Type uint8

// The frames within a call.
const (
	TypeHello  Type = 1  // both ways, first: a binary [Hello]
	TypeReply  Type = 2  // from the guest: the call's result in JSON
	TypeError  Type = 3  // from the guest, last: an [Error]
	TypeData   Type = 4  // both ways: bytes of a file, of stdin or of a connection
	TypeEnd    Type = 5  // empty: the end of an upload, of stdin, or of one direction of a connection
	TypeStdout Type = 6  // from the guest: a 64-bit offset, then output
	TypeStderr Type = 7  // likewise
	TypeExit   Type = 8  // from the guest, last: an [Exited]
	TypeResize Type = 9  // from the host: a [Resize]
	TypeRead   Type = 10 // from the host: a binary [Range], which one data frame answers
	TypeMatch  Type = 11 // from the guest: one result of a search, a list or a watch
	TypePing   Type = 12 // from the guest, empty: it only tests the connection
)

// The calls. One follows the host's hello, with its arguments in JSON.
const (
	CallHello        Type = 32
	CallFreeze       Type = 33 // [Freeze]
	CallThaw         Type = 34
	CallAfterRestore Type = 35 // [Identity]
	CallShutdown     Type = 36
	CallActivity     Type = 37 // replies [Activity]
	CallExec         Type = 38 // [Exec]; replies [Started]
	CallAttach       Type = 39 // [Attach]; replies [Started]
	CallInput        Type = 40 // [Input]
	CallKill         Type = 41 // [Kill]
	CallOpen         Type = 42 // [Open]; replies [FileInfo]
	CallUpload       Type = 43 // [Upload]; replies [Uploaded]
	CallGlob         Type = 44 // [Glob]; replies [Searched]
	CallGrep         Type = 45 // [Grep]; replies [Searched]
	CallDial         Type = 46 // [Dial]; then data and an end both ways. A second reply says that the host's end was passed on
	CallMountRoot    Type = 47 // replies once a guest that was blank is fully up
	CallVolumeOpen   Type = 48 // [VolumePath]; then as [CallOpen]
	CallVolumeFile   Type = 49 // [VolumeFile]
	CallVolumeList   Type = 50 // [VolumeList]; replies [Searched]
	CallGenerations  Type = 51 // replies [Generations], as of the last freeze
	CallAwaitMounts  Type = 52 // replies once each mount has been tried, and is refused if one failed
	CallWriteBack    Type = 53 // [WriteBack]
	CallListCommands Type = 54 // a match frame for each [Listed]; replies [Searched]
	CallSteer        Type = 55 // [Steer]
	CallEntry        Type = 56 // [EntryAction]; replies [Entry]
	CallListEntries  Type = 57 // [ListEntries]; replies [Searched]
	CallWatch        Type = 58 // [Watch]; replies [Watching]
	CallChanges      Type = 59 // [Changes]; replies [Searched]
	CallHoldFree     Type = 60 // [HoldFree]; replies [Held]
)

// Sizes, in bytes.
const (
	// HeaderSize is what precedes a payload.
	HeaderSize = 5
	// MaxCall bounds a call's arguments.
	MaxCall = 2 << 20
	// MaxData bounds a data frame.
	MaxData = 256 << 10
	// MaxOutput bounds the output in one frame.
	MaxOutput = 64 << 10
	// MaxMessage bounds every other payload.
	MaxMessage = 64 << 10
	// OffsetSize is what precedes the output in its frame.
	OffsetSize = 8
)

func (t Type) limit() int {
	switch {
	case t >= CallHello:
		return MaxCall
	case t == TypeData:
		return MaxData
	case t == TypeStdout, t == TypeStderr:
		return OffsetSize + MaxOutput
	}
	return MaxMessage
}

// PutHeader writes the header of frame, whose payload is already in place after
// [HeaderSize] spare bytes. It saves bulk data a copy.
func PutHeader(frame []byte, t Type) {
	frame[0] = byte(t)
	binary.BigEndian.PutUint32(frame[1:], uint32(len(frame)-HeaderSize))
}

// Append adds one frame to b.
func Append(b []byte, t Type, payload []byte) []byte {
	b = binary.BigEndian.AppendUint32(append(b, byte(t)), uint32(len(payload)))
	return append(b, payload...)
}

// AppendJSON adds a frame that holds v to b. A nil v makes an empty frame.
func AppendJSON(b []byte, t Type, v any) ([]byte, error) {
	if v == nil {
		return Append(b, t, nil), nil
	}
	payload, err := json.Marshal(v)
	if err != nil {
		return b, err
	}
	if len(payload) > t.limit() {
		return b, fmt.Errorf("the message is %d bytes long and the limit is %d", len(payload), t.limit())
	}
	return Append(b, t, payload), nil
}

// Reader splits a stream into frames. It allocates nothing for a frame that it
// isn't asked to return whole.
type Reader struct {
	r    *bufio.Reader
	left int // unread bytes of the current payload
}

// NewReader returns a Reader of r.
func NewReader(r io.Reader) *Reader { return &Reader{r: bufio.NewReader(r)} }

// Next skips the rest of the current frame and returns the type of the next. It
// refuses a frame that is longer than its type allows. A call always ends with
// a frame that says so, which makes any end of the stream [io.ErrUnexpectedEOF].
func (r *Reader) Next() (Type, error) {
	if _, err := r.r.Discard(r.left); err != nil {
		return 0, unexpected(err)
	}
	r.left = 0
	header, err := r.r.Peek(HeaderSize)
	if err != nil {
		return 0, unexpected(err)
	}
	t, n := Type(header[0]), binary.BigEndian.Uint32(header[1:])
	if int64(n) > int64(t.limit()) {
		return 0, fmt.Errorf("a frame of type %d is %d bytes long and the limit is %d", t, n, t.limit())
	}
	r.left = int(n)
	_, err = r.r.Discard(HeaderSize)
	return t, err
}

// Len returns how much of the current payload is unread.
func (r *Reader) Len() int { return r.left }

// Read reads from the current payload, and returns [io.EOF] at its end.
func (r *Reader) Read(p []byte) (int, error) {
	if r.left == 0 {
		return 0, io.EOF
	}
	n, err := r.r.Read(p[:min(len(p), r.left)])
	r.left -= n
	return n, unexpected(err)
}

// Payload returns the rest of the current payload in a new slice.
func (r *Reader) Payload() ([]byte, error) {
	p := make([]byte, r.left)
	_, err := io.ReadFull(r, p)
	return p, err
}

// JSON decodes the current payload into v, ignoring fields that v lacks.
func (r *Reader) JSON(v any) error {
	p, err := r.Payload()
	if err != nil {
		return err
	}
	return json.Unmarshal(p, v)
}

func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
