package volume

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/durable"
)

// This file has the copy of a volume that a helper writes. From before there is one until it is saved, the catalog names
// this node as the volume's editor. So a node that crashes finds it again, and meanwhile no other can write the volume.

const (
	editsDir = "edits"
	// retryEvery is how often the node looks for edits whose save has failed.
	retryEvery = 30 * time.Second
)

func (s *Store) editsOf(id string) string { return s.in(editsDir, id) }

func (s *Store) beginEdits(id string) error {
	// One that is left from before a save must never be taken for a new one.
	if err := s.removeEdits(id); err != nil {
		return err
	}
	cat := s.cfg.Catalog
	_, err := cat.UpdateVolume(catalog.WaitForOutcome(s.ctx), id, func(v *catalog.Volume) error {
		if v.Editor != cat.Self() && cat.MayReturn(v.Editor) {
			return warren.Errorf(warren.ErrUnavailable, "node %s has just begun to write volume %q; try again", v.Editor, v.Name)
		}
		v.Editor = cat.Self()
		return nil
	})
	if err != nil {
		return err
	}
	if _, err := s.Attach(s.ctx, id, s.editsOf(id), false); err != nil {
		return err
	}
	return durable.Sync(s.in(editsDir))
}

func (s *Store) removeEdits(id string) error {
	if err := os.RemoveAll(s.editsOf(id)); err != nil {
		return err
	}
	return durable.Sync(s.in(editsDir))
}

// abandonEdits undoes the start of a session that no request has got into.
func (s *Store) abandonEdits(e *session) error {
	if !e.edits {
		return nil
	}
	if err := s.removeEdits(e.volumeID); err != nil {
		return err
	}
	return s.saveEdits(e.volumeID, false)
}

// saveEdits saves the copy, if there is one, and ends this node's time as the editor.
func (s *Store) saveEdits(id string, clean bool) error {
	cat := s.cfg.Catalog
	_, err := os.Stat(s.editsOf(id))
	if errors.Is(err, fs.ErrNotExist) {
		_, err = cat.UpdateVolume(s.ctx, id, func(v *catalog.Volume) error {
			if v.Editor == cat.Self() {
				v.Editor = ""
			}
			return nil
		})
	} else {
		err = s.Save(s.ctx, Written{VolumeID: id, Disk: s.editsOf(id), Clean: clean})
	}
	if _, deleted := cat.Volume(id); err != nil && deleted == nil {
		return err
	}
	return s.removeEdits(id)
}

// beginSaving starts a session that only saves what an earlier one left. The caller holds the lock.
func (s *Store) beginSaving(v catalog.Volume) *session {
	e := s.begin(sessionKey{volumeID: v.ID, edits: true}, v, func(*session) error { return s.saveEdits(v.ID, false) })
	e.ending = true
	return e
}

// SaveEdits returns once all that this node's helper has written to a volume is saved. It waits for the requests that are under way.
func (s *Store) SaveEdits(ctx context.Context, id string) error {
	e, err := s.endEdits(id)
	if e == nil {
		return err
	}
	if err := await(ctx, e.done); err != nil {
		return err
	}
	return e.endErr
}

// endEdits returns the session that saves them, or nil if there are none.
func (s *Store) endEdits(id string) (*session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil, errClosing
	}
	v, err := s.cfg.Catalog.Volume(id)
	if err != nil || v.Editor != s.cfg.Catalog.Self() {
		return nil, err
	}
	e := s.sessions[sessionKey{volumeID: id, edits: true}]
	if e == nil {
		return s.beginSaving(v), nil
	}
	e.ending = true
	e.wake()
	return e, nil
}

// saveAbandoned saves the edits that no session has, as after a restart, until the store closes.
func (s *Store) saveAbandoned() {
	for s.ctx.Err() == nil {
		for _, v := range s.cfg.Catalog.VolumesEditedBy(s.cfg.Catalog.Self()) {
			s.mu.Lock()
			if s.ctx.Err() == nil && s.sessions[sessionKey{volumeID: v.ID, edits: true}] == nil {
				s.beginSaving(v)
			}
			s.mu.Unlock()
		}
		select {
		case <-time.After(retryEvery):
		case <-s.ctx.Done():
		}
	}
}
