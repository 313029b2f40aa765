package bench

import (
	"time"

	"github.com/warren-sandbox/warren/node/boot"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/vmm"
)

// booter starts real machines with no node.
type booter struct {
	boot.Booter
	// Config is the host's own, so a change to it applies to the next machine.
	*vmm.Config
}

func newBooter(config vmm.Config) (booter, error) {
	host, err := vmm.NewHost(config)
	if err != nil {
		return booter{}, err
	}
	return booter{Booter: boot.Booter{Host: machine.Real(host), Timeout: 10 * time.Minute}, Config: &host.Config}, nil
}
