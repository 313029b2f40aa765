package agent

import (
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/agent/internal/volumes"
	"github.com/warren-sandbox/warren/guest/wire"
)

// serveVolumes answers a call about volumes, and refuses any other.
func serveVolumes(set *volumes.Set, c *call, t wire.Type) error {
	switch t {
	case wire.CallVolumeOpen:
		return with(c, func(c *call, at wire.VolumePath) error {
			f, info, err := set.Open(at)
			if err != nil {
				return err
			}
			return serveFile(c, f, info)
		})
	case wire.CallVolumeFile:
		return with(c, func(c *call, act wire.VolumeFile) error {
			file, err := set.Act(act, body{c.in})
			return c.reply(file, err)
		})
	case wire.CallVolumeList:
		return with(c, func(c *call, list wire.VolumeList) error {
			m := matches{call: c, left: wire.MaxMatches}
			err := set.List(list, func(file warren.VolumeFile) error { return m.add(file) })
			return m.finish(err)
		})
	case wire.CallGenerations:
		return c.reply(set.Generations(), nil)
	}
	return errTooOld
}

func (s *server) writeBack(c *call, w wire.WriteBack) error {
	if w.Final {
		awaitFollowers := s.commands.Stopping()
		if err := s.machine.thaw(c.serial); err != nil {
			return err
		}
		s.machine.load.EndCommands()
		awaitFollowers(time.Second)
	}
	err := s.machine.mounts.WriteBack(w)
	return c.reply(nil, err)
}
