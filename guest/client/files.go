package client

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"unicode/utf8"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
)

// Upload writes r to a file, making its parents, and returns its size. A mode
// of 0 keeps an existing file's, and gives a new one 0644; the setuid, setgid
// and sticky bits may be in Go's form or in Unix's. A failed upload leaves the
// old file. An error from r is returned as it is, and the context can't
// interrupt a read of r. It returns once the file is on disk.
func (c *Client) Upload(ctx context.Context, path string, mode fs.FileMode, run warren.RunConfig, r io.Reader) (int64, error) {
	written, err := c.upload(ctx, path, mode, run, r, false)
	if err == nil && !written.Synced {
		err = c.runSync(ctx)
	}
	return written.Size, err
}

// UploadUnsynced is [Client.Upload] without the wait for the disk, for files that a capture follows.
func (c *Client) UploadUnsynced(ctx context.Context, path string, mode fs.FileMode, run warren.RunConfig, r io.Reader) (int64, error) {
	written, err := c.upload(ctx, path, mode, run, r, true)
	return written.Size, err
}

// runSync makes an upload durable in a guest whose agent is too old to, if its image has sync(1).
func (c *Client) runSync(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, warren.Errorf(warren.ErrUnavailable, "its sync never ended"))
	defer cancel()
	cmd, err := c.Exec(ctx, wire.Exec{Argv: []string{"sync"}, CloseStdin: true, KillOnDisconnect: true})
	if refusal, ok := errors.AsType[*wire.Error](err); ok && refusal.Code == wire.CodeInvalid {
		return nil
	}
	if err != nil {
		return err
	}
	defer cmd.Close()
	for {
		event, err := cmd.Next()
		if err != nil || event.Kind == Exit {
			return err
		}
	}
}

func (c *Client) upload(
	ctx context.Context, path string, mode fs.FileMode, run warren.RunConfig, r io.Reader, noSync bool,
) (wire.Uploaded, error) {
	if err := checkText("the path", path); err != nil {
		return wire.Uploaded{}, err
	}
	bits := uint32(mode & 0o7777)
	for i, flag := range []fs.FileMode{fs.ModeSticky, fs.ModeSetgid, fs.ModeSetuid} {
		if mode&flag != 0 {
			bits |= 0o1000 << i
		}
	}
	return c.send(ctx, wire.CapFiles, wire.Upload{Path: path, Mode: bits, Run: run, NoSync: noSync}, r)
}

func (c *Client) send(ctx context.Context, needs wire.Capabilities, u wire.Upload, r io.Reader) (wire.Uploaded, error) {
	u.Run = forFiles(u.Run)
	k, err := c.start(ctx, wire.CallUpload, needs, u)
	if err != nil {
		return wire.Uploaded{}, err
	}
	var written wire.Uploaded
	sent, err := k.stream(r, false, &written)
	if err != nil {
		return wire.Uploaded{}, err
	}
	if written.Size != sent {
		return wire.Uploaded{}, k.faultf("it wrote %d bytes of %d", written.Size, sent)
	}
	return written, nil
}

// Glob lists the files that match a pattern. Matches is never nil.
func (c *Client) Glob(ctx context.Context, g wire.Glob) (wire.GlobResult, error) {
	g.Run = forFiles(g.Run)
	matches, truncated, err := search(ctx, c, wire.CallGlob, g, g.Limit, plausible)
	return wire.GlobResult{Matches: matches, Truncated: truncated}, err
}

// Grep finds the lines that hold a literal text. Matches is never nil.
func (c *Client) Grep(ctx context.Context, g wire.Grep) (wire.GrepResult, error) {
	g.Run = forFiles(g.Run)
	matches, truncated, err := search(ctx, c, wire.CallGrep, g, g.Limit, func(m wire.GrepMatch) bool { return m.Line > 0 })
	return wire.GrepResult{Matches: matches, Truncated: truncated}, err
}

func search[M any](ctx context.Context, c *Client, t wire.Type, args any, limit int, valid func(M) bool) ([]M, bool, error) {
	// The whole search gets what one frame otherwise does.
	ctx, cancel := context.WithTimeoutCause(ctx, patience, warren.Errorf(warren.ErrUnavailable, "its search never ended"))
	defer cancel()
	k, err := c.start(ctx, t, orLogin(wire.CapFiles, t >= wire.CallListCommands), args)
	if err != nil {
		return nil, false, err
	}
	defer k.close()
	matches := []M{}
	size := 0
	for {
		t, err := k.next()
		if err != nil {
			return nil, false, err
		}
		if t == wire.TypeReply {
			var end wire.Searched
			err := k.decode(&end)
			return matches, end.Truncated, err
		}
		if t != wire.TypeMatch {
			return nil, false, k.outOfTurn(t)
		}
		size += k.in.Len()
		if size > wire.MaxMatchBytes || len(matches) == wire.MatchLimit(limit) {
			return nil, false, k.faultf("it sent more matches than were asked for")
		}
		var m M
		if err := k.decode(&m); err != nil {
			return nil, false, err
		}
		if !valid(m) {
			return nil, false, k.faultf("it sent an impossible match")
		}
		matches = append(matches, m)
	}
}

// forFiles drops the environment, which no file call reads.
func forFiles(run warren.RunConfig) warren.RunConfig {
	run.EnvVars = nil
	return run
}

// checkText refuses what JSON would silently change.
func checkText(what string, texts ...string) error {
	for _, s := range texts {
		if !utf8.ValidString(s) {
			return wire.Errorf(wire.CodeInvalid, "%s isn't valid UTF-8", what)
		}
	}
	return nil
}
