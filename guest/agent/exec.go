package agent

import (
	"encoding/binary"
	"io"
	"syscall"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/agent/internal/command"
	"github.com/warren-sandbox/warren/guest/wire"
)

func (s *server) exec(c *call, e wire.Exec) error {
	s.machine.trust.NoteJava(e.Run.EnvVars)
	e.Run = warren.RunConfig{EnvVars: s.machine.trust.Environment()}.With(e.Run)
	f, err := s.commands.Start(e)
	if err != nil {
		return err
	}
	return follow(c, f)
}

func (s *server) attach(c *call, a wire.Attach) error {
	f, err := s.commands.Attach(a)
	if err != nil {
		return err
	}
	return follow(c, f)
}

// follow sends a command's output until it ends or the host hangs up.
func follow(c *call, f *command.Follower) error {
	defer f.Close()
	if err := c.reply(f.Started(), nil); err != nil {
		return err
	}
	c.ownsInput = make(chan struct{})
	go func() {
		defer close(c.ownsInput)
		defer f.Close()
		handleInput(c, f.Command)
	}()
	const start = wire.HeaderSize + wire.OffsetSize
	frame := make([]byte, start)
	for {
		chunk, err := f.Next(frame[:start])
		if err != nil {
			return err
		}
		if chunk.Exited {
			return c.send(wire.TypeExit, wire.Exited{Code: chunk.Code, Signal: chunk.Signal, Cause: chunk.Cause})
		}
		frame = chunk.Data
		wire.PutHeader(frame, wire.TypeStdout+wire.Type(chunk.Stream))
		binary.BigEndian.PutUint64(frame[wire.HeaderSize:], uint64(chunk.Offset))
		if err := c.write(frame); err != nil {
			return err
		}
	}
}

// handleInput acts on what the host sends to a command that it follows.
func handleInput(c *call, cmd *command.Command) {
	// While stdin is full nothing is read, so only a write finds that the host has gone.
	stalled := func() error { return c.send(wire.TypePing, nil) }
	for {
		t, err := c.in.Next()
		if err != nil {
			return
		}
		switch t {
		case wire.TypeData:
			data, err := c.in.Payload()
			if err != nil {
				return
			}
			if err := cmd.Input(data, stalled); err != nil && refusal(err).Code != wire.CodeStdinClosed {
				return
			}
		case wire.TypeEnd:
			cmd.CloseStdin()
		case wire.TypeResize:
			var size wire.Resize
			if c.in.JSON(&size) == nil {
				cmd.Resize(size.Cols, size.Rows)
			}
		}
	}
}

func (s *server) input(c *call, in wire.Input) error {
	cmd, err := s.commands.Pick(in.ID, in.Running)
	if err != nil {
		return err
	}
	if _, err := io.Copy(stdin{cmd}, body{c.in}); err != nil {
		return err
	}
	if in.Close {
		cmd.CloseStdin()
	}
	return c.reply(nil, nil)
}

type stdin struct{ cmd *command.Command }

func (s stdin) Write(p []byte) (int, error) {
	if err := s.cmd.Input(p, func() error { return nil }); err != nil {
		return 0, err
	}
	return len(p), nil
}

func (s *server) kill(c *call, k wire.Kill) error {
	cmd, err := s.commands.Find(k.ID)
	if err != nil {
		return err
	}
	cmd.Kill()
	return c.reply(nil, nil)
}

func (s *server) steer(c *call, steer wire.Steer) error {
	cmd, err := s.commands.Pick("", steer.Running)
	if err != nil {
		return err
	}
	if steer.Resize != nil {
		cmd.Resize(steer.Resize.Cols, steer.Resize.Rows)
	}
	if steer.CloseStdin {
		cmd.CloseStdin()
	}
	if steer.Signal != 0 {
		cmd.Signal(syscall.Signal(steer.Signal))
	}
	return c.reply(nil, nil)
}

func (s *server) listCommands(c *call) error { return sendAll(c, s.commands.List()) }
