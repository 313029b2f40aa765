package agent

import (
	"errors"
	"io"
	"slices"

	"github.com/warren-sandbox/warren/guest/agent/internal/files"
	"github.com/warren-sandbox/warren/guest/wire"
)

func open(c *call, o wire.Open) error {
	f, info, err := files.Open(o)
	if err != nil {
		return err
	}
	return serveFile(c, f, info)
}

// serveFile answers the reads of a file until the host hangs up, and closes it.
func serveFile(c *call, f files.File, info wire.FileInfo) error {
	defer f.Close()
	if err := c.reply(info, nil); err != nil {
		return err
	}
	var frame []byte
	for {
		if t, err := c.in.Next(); err != nil || t != wire.TypeRead {
			return nil // The host ends the call by hanging up.
		}
		want, err := c.in.Range()
		if err != nil {
			return err
		}
		size := wire.HeaderSize + int(min(int64(want.Length), max(info.Size-want.Offset, 0)))
		frame = slices.Grow(frame[:0], size)[:size]
		n, err := f.ReadAt(frame[wire.HeaderSize:], want.Offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		frame = frame[:wire.HeaderSize+n]
		wire.PutHeader(frame, wire.TypeData)
		if err := c.write(frame); err != nil {
			return err
		}
	}
}

func (s *server) upload(c *call, u wire.Upload) error {
	defer s.uploaded()
	if u.Login {
		path, size, err := files.WriteAt(u, body{c.in})
		return c.reply(wire.Uploaded{Size: size, Synced: !u.NoSync, Path: path}, err)
	}
	size, err := files.Write(u, body{c.in})
	return c.reply(wire.Uploaded{Size: size, Synced: !u.NoSync}, err)
}

func glob(c *call, g wire.Glob) error {
	m := matches{call: c, left: wire.MatchLimit(g.Limit)}
	err := files.Glob(c.untilHangUp(), g, func(info wire.FileInfo) error { return m.add(info) })
	return m.finish(err)
}

func grep(c *call, g wire.Grep) error {
	m := matches{call: c, left: wire.MatchLimit(g.Limit)}
	err := files.Grep(c.untilHangUp(), g, func(line wire.GrepMatch) error { return m.add(line) })
	return m.finish(err)
}

// sendAll answers a call with a list.
func sendAll[T any](c *call, list []T) error {
	m := matches{call: c, left: wire.MaxMatches}
	for _, item := range list {
		if err := m.add(item); err != nil {
			return m.finish(err)
		}
	}
	return m.finish(nil)
}

var errEnough = errors.New("the search reached its limit")

// matches sends a search's results in batches, within the protocol's bounds.
type matches struct {
	call  *call
	left  int
	bytes int
	batch []byte
}

func (m *matches) add(match any) error {
	batch, err := wire.AppendJSON(m.batch, wire.TypeMatch, match)
	if err != nil {
		return err
	}
	m.bytes += len(batch) - len(m.batch)
	m.left--
	if m.left < 0 || m.bytes > wire.MaxMatchBytes {
		return errEnough
	}
	m.batch = batch
	if len(batch) < 32<<10 {
		return nil
	}
	m.batch = batch[:0]
	return m.call.write(batch)
}

func (m *matches) finish(searchErr error) error {
	truncated := errors.Is(searchErr, errEnough)
	if searchErr != nil && !truncated {
		return searchErr
	}
	batch, err := wire.AppendJSON(m.batch, wire.TypeReply, wire.Searched{Truncated: truncated})
	if err != nil {
		return err
	}
	return m.call.write(batch)
}
