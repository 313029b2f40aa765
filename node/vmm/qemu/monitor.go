package qemu

import (
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/warren-sandbox/warren/node/vmm"
)

const (
	monitorSocket = "qmp.sock"
	// maxMonitorBytes bounds all that is read on one connection.
	maxMonitorBytes = 16 << 20
)

// monitor is a connection to QEMU's machine protocol, QMP.
type monitor struct {
	in  *json.Decoder
	out *json.Encoder
}

func withMonitor(ctx context.Context, dir vmm.Dir, use func(*monitor) error) error {
	conn, err := dir.Await(ctx, monitorSocket)
	if err != nil {
		return err
	}
	defer conn.Close()
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	defer stop()
	m := &monitor{json.NewDecoder(io.LimitReader(conn, maxMonitorBytes)), json.NewEncoder(conn)}
	// QEMU can drop what is sent before its greeting.
	if err := m.in.Decode(new(json.RawMessage)); err != nil {
		return fmt.Errorf("read the monitor's greeting: %w", err)
	}
	if err := m.run("qmp_capabilities", nil, nil); err != nil {
		return err
	}
	return use(m)
}

// run sends a command, and skips events until its answer comes.
func (m *monitor) run(command string, arguments map[string]any, result any) error {
	request := map[string]any{"execute": command}
	if arguments != nil {
		request["arguments"] = arguments
	}
	err := m.out.Encode(request)
	for err == nil {
		var answer struct {
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		err = m.in.Decode(&answer)
		switch {
		case answer.Error != nil:
			return fmt.Errorf("%s: %s", command, answer.Error.Desc)
		case answer.Return != nil && result != nil:
			return json.Unmarshal(answer.Return, result)
		case answer.Return != nil:
			return nil
		}
	}
	return fmt.Errorf("%s: %w", command, err)
}
