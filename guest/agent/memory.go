package agent

import (
	"time"

	"github.com/warren-sandbox/warren/guest/agent/internal/freememory"
	"github.com/warren-sandbox/warren/guest/agent/internal/system"
	"github.com/warren-sandbox/warren/guest/wire"
)

// lateRelease is how long a hold outlasts a host that hung up, whose hypervisor may still be freeing the blocks.
const lateRelease = 30 * time.Second

func holdFree(c *call, request wire.HoldFree) error {
	if request.DropCache {
		freememory.DropCache(system.CgroupDir)
	}
	blocks, release, err := freememory.Hold(request.Wanted, request.MemBytes)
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
