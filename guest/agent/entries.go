package agent

import (
	"github.com/warren-sandbox/warren/guest/agent/internal/files"
	"github.com/warren-sandbox/warren/guest/wire"
)

func actOnEntry(c *call, act wire.EntryAction) error {
	entry, err := files.Act(act)
	return c.reply(entry, err)
}

func listEntries(c *call, list wire.ListEntries) error {
	m := matches{call: c, left: wire.MaxMatches}
	err := files.List(c.untilHangUp(), list, func(entry wire.Entry) error { return m.add(entry) })
	return m.finish(err)
}

func (s *server) watch(c *call, spec wire.Watch) error {
	w, err := s.watches.Start(spec)
	if err != nil {
		return err
	}
	if spec.Keep {
		return c.reply(wire.Watching{ID: w.ID}, nil)
	}
	defer w.Close()
	if err := c.reply(wire.Watching{}, nil); err != nil {
		return err
	}
	ctx := c.untilHangUp()
	for w.Wait(ctx) {
		changes, err := w.Take()
		if err != nil {
			return err
		}
		for _, change := range changes {
			if err := c.send(wire.TypeMatch, change); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *server) changes(c *call, asked wire.Changes) error {
	w, err := s.watches.Find(asked.ID)
	if err != nil {
		return err
	}
	if asked.End {
		w.Close()
		return c.reply(wire.Searched{}, nil)
	}
	changes, err := w.Take()
	if err != nil {
		return err
	}
	return sendAll(c, changes)
}
