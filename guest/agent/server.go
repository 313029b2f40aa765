package agent

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"sync"
	"syscall"
	"time"

	"github.com/warren-sandbox/warren/guest/agent/internal/command"
	"github.com/warren-sandbox/warren/guest/agent/internal/docker"
	"github.com/warren-sandbox/warren/guest/agent/internal/startup"
	"github.com/warren-sandbox/warren/guest/agent/internal/watch"
	"github.com/warren-sandbox/warren/guest/wire"
)

const capabilities = wire.CapMachine | wire.CapExec | wire.CapFiles | wire.CapPorts |
	wire.CapStartup | wire.CapStorage | wire.CapLogin | wire.CapHoldFree

// maxMessage keeps a refusal that quotes a long argument within one frame.
const maxMessage = 2000

// server answers the host's calls.
type server struct {
	commands *command.Table
	machine  *machine
	startup  *startup.Supervisor
	watches  watch.Set
	// identified is done once the guest has had an identity, and so a resolver.
	identified sync.Once
	// uploaded is called after each upload.
	uploaded func()
	// calls holds each open [*call].
	calls sync.Map
}

// call is one connection from the host.
type call struct {
	// serial counts the connections in the order that the host made them. Their calls may be read in any order.
	serial uint64

	conn io.ReadWriteCloser
	in   *wire.Reader
	// ownsInput is set once a goroutine reads in until the host hangs up.
	ownsInput chan struct{}

	mu sync.Mutex
	// hello goes out with the first frame, to save a packet.
	hello []byte
}

func newCall(serial uint64, conn io.ReadWriteCloser) *call {
	hello := wire.Hello{Version: wire.Version, Capabilities: capabilities}.Append(nil)
	return &call{serial: serial, conn: conn, in: wire.NewReader(conn), hello: hello}
}

// open reads the host's hello, and returns which call follows.
func (c *call) open() (wire.Type, error) {
	hello, err := c.in.Hello()
	if err != nil {
		return 0, err
	}
	if hello.Version > wire.Version || hello.Capabilities&^capabilities != 0 {
		return 0, errTooOld
	}
	return c.in.Next()
}

// hangUpLast closes a call once the host has. Closing with input unread would reset the connection, and the host could lose the answer.
func (c *call) hangUpLast() {
	if c.ownsInput != nil {
		<-c.ownsInput
	} else {
		_, _ = io.Copy(io.Discard, struct{ io.Reader }{c.conn})
	}
	_ = c.conn.Close()
}

func (s *server) serve(serial uint64, conn io.ReadWriteCloser) {
	c := newCall(serial, conn)
	s.calls.Store(c, nil)
	defer s.calls.Delete(c)
	c.end(s.dispatch(c))
}

// end closes a call, after its refusal if there is an error.
func (c *call) end(err error) {
	if err != nil {
		_ = c.send(wire.TypeError, refusal(err))
	}
	c.hangUpLast()
}

func (s *server) dispatch(c *call) error {
	t, err := c.open()
	if err != nil {
		return err
	}
	switch t {
	case wire.CallHello, wire.CallMountRoot:
		return c.reply(nil, nil)
	case wire.CallFreeze:
		return with(c, func(c *call, f wire.Freeze) error {
			err := s.machine.freeze(c.serial, f)
			return c.reply(nil, err)
		})
	case wire.CallHoldFree:
		return with(c, s.holdFree)
	case wire.CallThaw:
		err := s.machine.thaw(c.serial)
		return c.reply(nil, err)
	case wire.CallAfterRestore:
		return with(c, s.afterRestore)
	case wire.CallShutdown:
		err := s.shutDown(c)
		return c.reply(nil, err)
	case wire.CallActivity:
		return c.reply(s.commands.Activity(), nil)
	case wire.CallExec:
		return with(c, s.exec)
	case wire.CallAttach:
		return with(c, s.attach)
	case wire.CallInput:
		return with(c, s.input)
	case wire.CallKill:
		return with(c, s.kill)
	case wire.CallSteer:
		return with(c, s.steer)
	case wire.CallListCommands:
		return s.listCommands(c)
	case wire.CallEntry:
		return with(c, actOnEntry)
	case wire.CallListEntries:
		return with(c, listEntries)
	case wire.CallWatch:
		return with(c, s.watch)
	case wire.CallChanges:
		return with(c, s.changes)
	case wire.CallOpen:
		return with(c, open)
	case wire.CallUpload:
		return with(c, s.upload)
	case wire.CallGlob:
		return with(c, glob)
	case wire.CallGrep:
		return with(c, grep)
	case wire.CallDial:
		return with(c, dial)
	case wire.CallAwaitMounts:
		err := s.machine.mounts.Await()
		return c.reply(nil, err)
	case wire.CallWriteBack:
		return with(c, s.writeBack)
	}
	return serveVolumes(&s.machine.volumes, c, t)
}

func (s *server) afterRestore(c *call, id wire.Identity) error {
	// A guest that only runs on after a capture has been idle for as long as before.
	if id.HangUp {
		s.commands.Touch()
		s.calls.Range(func(other, _ any) bool {
			if other != c {
				_ = other.(*call).conn.Close()
			}
			return true
		})
	}
	if err := s.machine.afterRestore(c.serial, id); err != nil {
		return err
	}
	if id.Mounts != nil {
		s.machine.mounts.Start(*id.Mounts)
	}
	if id.Startup != nil {
		s.machine.trust.NoteJava(id.Startup.Run.EnvVars)
		s.machine.mounts.WhenUp(func() {
			s.startup.Keep(*id.Startup)
			// A template's guest is told of no startup command, and must start nothing.
			s.identified.Do(docker.RestartContainers)
		})
	}
	return c.reply(nil, nil)
}

// shutDown holds its answer back for the commands' exits, since the host ends the machine once it has it.
func (s *server) shutDown(c *call) error {
	awaitFollowers := s.commands.Stopping()
	defer awaitFollowers(time.Second)
	return s.machine.shutDown(c.serial)
}

var errTooOld = wire.Errorf(wire.CodeUnsupported,
	"the sandbox's agent is too old for this; shut the sandbox down and start it to get a new one")

// with decodes a call's arguments for its handler.
func with[A any](c *call, handle func(*call, A) error) error {
	var args A
	if err := c.in.JSON(&args); err != nil {
		return wire.Errorf(wire.CodeInvalid, "the call's arguments are malformed: %v", err)
	}
	return handle(c, args)
}

func (c *call) write(frames []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.hello != nil {
		frames = append(c.hello, frames...)
		c.hello = nil
	}
	_, err := c.conn.Write(frames)
	return err
}

func (c *call) send(t wire.Type, v any) error {
	frame, err := wire.AppendJSON(nil, t, v)
	if err != nil {
		return err
	}
	return c.write(frame)
}

// untilHangUp returns a context that ends when the host leaves a call that takes no more input.
func (c *call) untilHangUp() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	c.ownsInput = make(chan struct{})
	go func() {
		defer close(c.ownsInput)
		defer cancel()
		_, _ = io.Copy(io.Discard, struct{ io.Reader }{c.conn})
	}()
	return ctx
}

// reply sends v, unless there is an error to return instead.
func (c *call) reply(v any, err error) error {
	if err != nil {
		return err
	}
	return c.send(wire.TypeReply, v)
}

// body reads the data frames of a call, and returns [io.EOF] at its end frame.
type body struct{ in *wire.Reader }

func (b body) Read(p []byte) (int, error) {
	for b.in.Len() == 0 {
		t, err := b.in.Next()
		switch {
		case err != nil:
			return 0, err
		case t == wire.TypeEnd:
			return 0, io.EOF
		case t != wire.TypeData:
			return 0, wire.Errorf(wire.CodeInvalid, "a frame of type %d came in place of data", t)
		}
	}
	return b.in.Read(p)
}

// refusal gives an error its code.
func refusal(err error) wire.Error {
	e := wire.Error{Code: wire.CodeFailed, Message: err.Error()}
	e.Message = e.Message[:min(len(e.Message), maxMessage)]
	known, ok := errors.AsType[*wire.Error](err)
	switch {
	case ok:
		e.Code = known.Code
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		e.Code = wire.CodeNotFound
	case errors.Is(err, syscall.EISDIR):
		e.Code = wire.CodeIsDirectory
	case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS):
		e.Code = wire.CodePermission
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		e.Code = wire.CodeNoSpace
	case errors.Is(err, syscall.EINVAL), errors.Is(err, syscall.ENAMETOOLONG), errors.Is(err, syscall.ELOOP):
		e.Code = wire.CodeInvalid
	}
	return e
}
