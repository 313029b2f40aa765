package agent

import (
	"sync"
	"time"

	"github.com/warren-sandbox/warren/guest/agent/internal/freememory"
	"github.com/warren-sandbox/warren/guest/agent/internal/system"
	"github.com/warren-sandbox/warren/guest/wire"
)

// lateRelease is how long a hold outlasts a host that hung up, whose hypervisor may still be freeing the blocks.
const lateRelease = 30 * time.Second

func (s *server) holdFree(c *call, request wire.HoldFree) error {
	blocks, release, err := s.machine.holdFree(c.serial, request)
	if err != nil {
		return err
	}
	err = c.reply(wire.Held{Blocks: blocks}, nil)
	if err == nil {
		_, err = c.in.Next()
	}
	if err != nil {
		time.AfterFunc(lateRelease, release)
		return err
	}
	release()
	return c.reply(nil, nil)
}

// holdFree holds free memory until release, or until the guest is thawed, which the host asks only once it has done with that.
func (m *machine) holdFree(serial uint64, request wire.HoldFree) (_ wire.Blocks, release func(), _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if serial < m.lastThaw {
		return nil, nil, errOvertaken
	}
	if request.DropCache {
		freememory.DropCache(system.CgroupDir)
	}
	blocks, release, err := freememory.Hold(request.Wanted, request.MemBytes)
	if err != nil {
		return nil, nil, err
	}
	m.releaseMemory = sync.OnceFunc(release)
	return blocks, m.releaseMemory, nil
}
