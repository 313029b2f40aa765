package volume

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/client"
)

const (
	// A helper ends once it has had no request for that long, or if it writes no change.
	readerIdle = 30 * time.Second
	editorIdle = 5 * time.Second
	// maxEditTime is how long requests can put off a save.
	maxEditTime = 5 * time.Minute
	// maxHelpers bounds the helpers that serve one user's files on a node.
	maxHelpers = 8
)

// sessionKey names a session: a volume's editing, or else the reading of one of its versions.
type sessionKey struct {
	volumeID, digest string
	edits            bool
}

// session is the life of one helper, which all requests for its key share.
type session struct {
	sessionKey
	volume catalog.Volume
	// up is closed once agent or startErr is set, and done once the session has ended, with endErr.
	up, done         chan struct{}
	agent            *client.Client
	startErr, endErr error
	// woken has its goroutine look at the fields below, which the store's lock guards.
	woken chan struct{}

	users    int
	lastUsed time.Time
	// ending keeps new users out.
	ending bool
}

func (e *session) wake() {
	select {
	case e.woken <- struct{}{}:
	default:
	}
}

// Use returns the agent of a helper that has a volume as its first, until release. With write, it
// makes this node the volume's editor, which fails while a sandbox or another node writes it.
func (s *Store) Use(ctx context.Context, id string, write bool) (_ *client.Client, release func(), _ error) {
	for {
		e, joined, err := s.join(id, write)
		if err != nil {
			return nil, nil, err
		}
		if !joined {
			if err := await(ctx, e.done); err != nil {
				return nil, nil, err
			}
			if e.endErr != nil && e.volumeID == id {
				return nil, nil, e.endErr
			}
			continue
		}
		err = await(ctx, e.up)
		if err == nil {
			err = e.startErr
		}
		if err != nil {
			s.leave(e, write)
			return nil, nil, err
		}
		return e.agent, func() { s.leave(e, write) }, nil
	}
}

func await(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// join adds a user to the session that a request needs, or else returns one whose end it must wait for.
func (s *Store) join(id string, write bool) (_ *session, joined bool, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil, false, errClosing
	}
	v, err := s.cfg.Catalog.Volume(id)
	if err != nil {
		return nil, false, err
	}
	key := sessionKey{volumeID: id, edits: true}
	isEditor := v.Editor == s.cfg.Catalog.Self()
	if !write && !isEditor {
		key = sessionKey{volumeID: id, digest: v.Newest().Digest}
	}
	e := s.sessions[key]
	switch {
	case e == nil && isEditor:
		return s.beginSaving(v), false, nil
	case e == nil:
		if other, err := s.makeRoom(v.CreatedBy); other != nil || err != nil {
			return other, false, err
		}
		e = s.begin(key, v, s.serve)
	case e.ending:
		return e, false, nil
	}
	e.users++
	return e, true, nil
}

func (s *Store) leave(e *session, wrote bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e.users--
	if wrote || !e.edits {
		e.lastUsed = time.Now()
	}
	e.wake()
}

// makeRoom ends an idle session of a user who has all that they may, and returns it. The caller holds the lock.
func (s *Store) makeRoom(user string) (*session, error) {
	var idle *session
	count := 0
	for _, e := range s.sessions {
		if e.volume.CreatedBy != user {
			continue
		}
		count++
		if e.users == 0 {
			idle = e
		}
	}
	switch {
	case count < maxHelpers:
		return nil, nil
	case idle == nil:
		return nil, warren.Errorf(warren.ErrUnavailable, "a node serves the files of %d of a user's volumes at once; try again", maxHelpers)
	}
	idle.ending = true
	idle.wake()
	return idle, nil
}

// begin starts a session. The caller holds the lock.
func (s *Store) begin(key sessionKey, v catalog.Volume, run func(*session) error) *session {
	e := &session{sessionKey: key, volume: v, up: make(chan struct{}), done: make(chan struct{}), woken: make(chan struct{}, 1)}
	s.sessions[key] = e
	s.running.Go(func() {
		e.endErr = run(e)
		if e.endErr != nil && s.ctx.Err() == nil {
			s.cfg.Booter.Log.Warn("end the use of a volume's files", "volume", v.ID, "error", e.endErr)
		}
		s.mu.Lock()
		delete(s.sessions, key)
		s.mu.Unlock()
		close(e.done)
	})
	return e
}

// serve runs a session's helper until nobody needs it, and then saves what it has written.
func (s *Store) serve(e *session) error {
	h, err := s.startFor(e)
	if err != nil {
		e.startErr = s.cfg.Capacity.Explain(err)
		s.keepOut(e)
		close(e.up)
		return s.abandonEdits(e)
	}
	e.agent = h.agent
	close(e.up)
	s.awaitIdle(e, h)
	clean := e.edits && s.ctx.Err() == nil && h.shutDown(s.ctx) == nil
	if err := h.destroy(); err != nil || !e.edits {
		return err
	}
	return s.saveEdits(e.volumeID, clean)
}

func (s *Store) startFor(e *session) (*helper, error) {
	if err := s.cfg.Capacity.Room("", helperShape); err != nil {
		return nil, err
	}
	if e.edits {
		if err := s.beginEdits(e.volumeID); err != nil {
			return nil, err
		}
		return s.startHelper(s.ctx, e.volume, s.editsOf(e.volumeID), false)
	}
	dir, err := os.MkdirTemp(s.in(stageDir), "reader-")
	if err != nil {
		return nil, err
	}
	disk := dir + "/" + DiskFile
	var h *helper
	_, err = s.Attach(s.ctx, e.volumeID, disk, true)
	if err == nil {
		h, err = s.startHelper(s.ctx, e.volume, disk, true)
	}
	removeErr := os.RemoveAll(dir)
	if err != nil {
		return nil, errors.Join(err, removeErr)
	}
	return h, nil
}

func (s *Store) keepOut(e *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e.ending = true
}

// awaitIdle returns once the helper is to end, and keeps new users out from then on.
func (s *Store) awaitIdle(e *session, h *helper) {
	defer s.keepOut(e)
	idle := readerIdle
	if e.edits {
		idle = editorIdle
	}
	began := time.Now()
	for {
		s.mu.Lock()
		wait := idle - time.Since(e.lastUsed)
		if e.users > 0 {
			wait = idle
		}
		e.ending = e.ending || wait <= 0 || e.edits && time.Since(began) > maxEditTime
		over := e.ending && e.users == 0
		s.mu.Unlock()
		if over {
			return
		}
		select {
		case <-time.After(wait):
		case <-e.woken:
		case <-h.machine.Done():
			return
		case <-s.ctx.Done():
			return
		}
	}
}

// Forget ends the sessions of a volume that has been deleted, so that its space comes back at once.
func (s *Store) Forget(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.sessions {
		if e.volumeID == id {
			e.ending = true
			e.wake()
		}
	}
}
