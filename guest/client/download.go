package client

import (
	"context"
	"errors"
	"io"
	"math"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	// firstRead is asked for with the open, so that a small file takes one round
	// trip, and again after a seek, so that a small range wastes little.
	firstRead = 64 << 10
	// maxReadAhead bounds the reads that are asked for and not yet consumed.
	maxReadAhead = 16
)

// File is a guest's file, open for reading. It stays the same file if the guest
// renames or replaces it, and holds none of it in the host's memory. It lasts
// until [File.Close], or until the context of the call that made it ends.
type File struct {
	Info wire.FileInfo

	call   *call
	pos    int64 // where the caller reads next
	at     int64 // where the connection's next useful byte belongs
	asked  int64 // where the reads asked for end
	due    []int // the lengths of those not yet begun
	stale  int   // frames to skip first, asked for before a seek
	window int   // how many reads may be due
	err    error
}

// Open opens a file for reading. A relative path is under run.WorkDir.
func (c *Client) Open(ctx context.Context, path string, run warren.RunConfig) (*File, error) {
	if err := checkText("the path", path); err != nil {
		return nil, err
	}
	return c.open(ctx, wire.CallOpen, wire.CapFiles, wire.Open{Path: path, Run: forFiles(run)})
}

func (c *Client) open(ctx context.Context, t wire.Type, needs wire.Capabilities, args any) (*File, error) {
	k, err := c.start(ctx, t, needs, args, wire.Range{Length: firstRead}.Append(nil)...)
	if err != nil {
		return nil, err
	}
	f := &File{call: k, window: 1}
	err = k.reply(&f.Info)
	if err == nil && (!plausible(f.Info) || !isETag(f.Info.ETag)) {
		err = k.faultf("it described an impossible file")
	}
	if err != nil {
		k.close()
		return nil, err
	}
	f.asked = min(firstRead, f.Info.Size)
	f.due = []int{int(f.asked)}
	return f, nil
}

// Read never returns more than Info.Size in all. It fails if the file has shrunk.
func (f *File) Read(p []byte) (int, error) {
	if f.err != nil {
		return 0, f.err
	}
	if f.pos >= f.Info.Size {
		return 0, io.EOF
	}
	if f.pos != f.at || f.call.in.Len() == 0 {
		f.err = f.nextFrame()
		if f.err != nil {
			return 0, f.err
		}
	}
	_ = f.call.conn.SetReadDeadline(time.Now().Add(patience))
	n, err := f.call.in.Read(p[:min(int64(len(p)), f.Info.Size-f.pos)])
	f.pos += int64(n)
	f.at = f.pos
	if err != nil {
		f.err = f.call.fault(err)
	}
	return n, f.err
}

// nextFrame moves to the data at f.pos, and keeps the guest reading ahead.
func (f *File) nextFrame() error {
	size := wire.MaxData
	if f.pos != f.at {
		f.stale += len(f.due)
		f.at, f.asked = f.pos, f.pos
		f.due = nil
		f.window = 1
		size = firstRead
	}
	// Asking in batches saves the guest wake-ups.
	var asks []byte
	low := len(f.due) <= f.window/2
	for low && len(f.due) < f.window && f.asked < f.Info.Size {
		n := int(min(int64(size), f.Info.Size-f.asked))
		asks = wire.Range{Offset: f.asked, Length: n}.Append(asks)
		f.asked += int64(n)
		f.due = append(f.due, n)
	}
	f.window = min(2*f.window, maxReadAhead)
	if asks != nil {
		if err := f.call.write(asks); err != nil {
			return err
		}
	}
	for ; f.stale >= 0; f.stale-- {
		if err := f.call.expect(wire.TypeData); err != nil {
			return err
		}
	}
	want := f.due[0]
	f.stale = 0
	f.due = f.due[1:]
	switch got := f.call.in.Len(); {
	case got < want:
		return wire.Errorf(wire.CodeFailed, "%s shrank while it was being read", printable(f.Info.Path))
	case got > want && f.pos+int64(want) < f.Info.Size:
		return f.call.faultf("it sent more of a file than was asked for")
	}
	return nil
}

// Seek sets where the next read begins. It costs nothing until then.
func (f *File) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += f.pos
	case io.SeekEnd:
		offset += f.Info.Size
	}
	if offset < 0 {
		return 0, errors.New("seek before the start of the file")
	}
	f.pos = offset
	return offset, nil
}

// Close ends the call. It is safe to repeat.
func (f *File) Close() error {
	f.call.close()
	return nil
}

func plausible(info wire.FileInfo) bool {
	return strings.HasPrefix(info.Path, "/") && info.Size >= 0 && info.Size <= math.MaxInt64-wire.MaxData
}

// isETag reports whether s is safe as the value of an ETag header.
func isETag(s string) bool {
	return len(s) >= 2 && len(s) <= 128 && s[0] == '"' && s[len(s)-1] == '"' &&
		!strings.ContainsFunc(s[1:len(s)-1], func(r rune) bool { return r <= '"' || r > '~' })
}
