package agent

import (
	"io"

	"github.com/warren-sandbox/warren/guest/agent/internal/system"
	"github.com/warren-sandbox/warren/guest/agent/internal/volumes"
	"github.com/warren-sandbox/warren/guest/wire"
)

// helper is a guest that was blank, and has been given a volume in place of an image. It runs no program, and serves the volume's files.
type helper struct{ volumes volumes.Set }

// runHelper never returns. first is the call that has made the guest a helper.
func runHelper(first *call, accept func() io.ReadWriteCloser) {
	h := &helper{}
	go func() { first.end(with(first, h.begin)) }()
	for {
		c := newCall(0, accept())
		go func() { c.end(h.dispatch(c)) }()
	}
}

func (h *helper) dispatch(c *call) error {
	t, err := c.open()
	if err != nil {
		return err
	}
	switch t {
	case wire.CallAfterRestore:
		return with(c, h.begin)
	case wire.CallShutdown:
		err := h.volumes.Freeze()
		return c.reply(nil, err)
	}
	return serveVolumes(&h.volumes, c, t)
}

func (h *helper) begin(c *call, id wire.Identity) error {
	if err := system.Adopt(id); err != nil {
		return err
	}
	err := h.volumes.Mount(id.Volumes, id.Rescan, "")
	return c.reply(nil, err)
}
