package client

import (
	"context"
	"io"
	"math"
	"strings"

	"github.com/warren-sandbox/warren/guest/wire"
)

// This file has the calls that need [wire.CapLogin].

func orLogin(needs wire.Capabilities, login bool) wire.Capabilities {
	if login {
		return needs | wire.CapLogin
	}
	return needs
}

// Follow attaches to a running command, for its output from now on.
func (c *Client) Follow(ctx context.Context, running wire.Selector) (*Command, error) {
	return c.attach(ctx, wire.CallAttach, wire.CapLogin, "", wire.Attach{Running: running, Stdout: math.MaxInt64, Stderr: math.MaxInt64})
}

// Feed is [Client.Input] for a running command.
func (c *Client) Feed(ctx context.Context, running wire.Selector, r io.Reader) error {
	return c.input(ctx, wire.CapLogin, wire.Input{Running: running}, r)
}

// Steer acts on a running command.
func (c *Client) Steer(ctx context.Context, s wire.Steer) error {
	return c.do(ctx, wire.CallSteer, wire.CapLogin, s, nil)
}

// ListCommands lists the running commands that have notes.
func (c *Client) ListCommands(ctx context.Context) ([]wire.Listed, error) {
	list, _, err := search(ctx, c, wire.CallListCommands, nil, wire.MaxMatches, func(l wire.Listed) bool { return l.PID > 0 })
	return list, err
}

// OpenAt is [Client.Open] for a place.
func (c *Client) OpenAt(ctx context.Context, at wire.Place) (*File, error) {
	if err := checkText("the path", at.Path); err != nil {
		return nil, err
	}
	return c.open(ctx, wire.CallOpen, wire.CapLogin, wire.Open{Path: at.Path, Run: forFiles(at.Run), Login: true})
}

// UploadAt is [Client.Upload] with all the settings of an upload, whose path is that of a place. It returns the absolute path.
func (c *Client) UploadAt(ctx context.Context, u wire.Upload, r io.Reader) (string, error) {
	if err := checkText("the path", u.Path); err != nil {
		return "", err
	}
	u.Login = true
	written, err := c.send(ctx, wire.CapLogin, u, r)
	return written.Path, err
}

// Act acts on one name.
func (c *Client) Act(ctx context.Context, act wire.EntryAction) (entry wire.Entry, err error) {
	if err := checkText("the path", act.Path, act.Other); err != nil {
		return entry, err
	}
	act.Run = forFiles(act.Run)
	err = c.do(ctx, wire.CallEntry, wire.CapLogin, act, &entry)
	return entry, err
}

// ListEntries lists a directory. truncated says that it has more than a list can.
func (c *Client) ListEntries(ctx context.Context, list wire.ListEntries) (_ []wire.Entry, truncated bool, _ error) {
	list.Run = forFiles(list.Run)
	return search(ctx, c, wire.CallListEntries, list, wire.MaxMatches, func(e wire.Entry) bool { return strings.HasPrefix(e.Path, "/") })
}

// KeepWatch has the guest keep a directory's changes, and returns the id to take them by.
func (c *Client) KeepWatch(ctx context.Context, spec wire.Watch) (id string, err error) {
	spec.Run, spec.Keep = forFiles(spec.Run), true
	var watching wire.Watching
	err = c.do(ctx, wire.CallWatch, wire.CapLogin, spec, &watching)
	return watching.ID, err
}

// Changes takes those of a kept watch, or ends it.
func (c *Client) Changes(ctx context.Context, asked wire.Changes) (_ []wire.Change, truncated bool, _ error) {
	return search(ctx, c, wire.CallChanges, asked, wire.MaxMatches, func(wire.Change) bool { return true })
}

// Watch is a stream of a directory's changes. It lasts until it is closed, or the context of the call that made it ends.
type Watch struct {
	call    *call
	release func()
}

// Watch returns once the guest is watching. It counts as a follower of a command.
func (c *Client) Watch(ctx context.Context, spec wire.Watch) (*Watch, error) {
	release, err := c.addFollower()
	if err != nil {
		return nil, err
	}
	spec.Run = forFiles(spec.Run)
	k, err := c.start(ctx, wire.CallWatch, wire.CapLogin, spec)
	if err != nil {
		release()
		return nil, err
	}
	w := &Watch{call: k, release: release}
	if err := k.reply(nil); err != nil {
		w.Close()
		return nil, err
	}
	k.unhurried = true
	return w, nil
}

// Next waits for a change.
func (w *Watch) Next() (change wire.Change, err error) {
	if err := w.call.expect(wire.TypeMatch); err != nil {
		return change, err
	}
	err = w.call.decode(&change)
	return change, err
}

// Close ends the watch, and unblocks Next. It is safe to repeat.
func (w *Watch) Close() {
	w.call.close()
	w.release()
}
