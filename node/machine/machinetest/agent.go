package machinetest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"strings"
	"time"

	"github.com/warren-sandbox/warren/guest/wire"
)

// A file is on the guest's disk by the time that its upload is answered, unless it is under one of these.
const (
	// MemoryDir has files that are only in memory, and so stand for the state of running processes.
	MemoryDir = "/dev/shm/"
	// UnsyncedDir has files that stand for what a program wrote and never synced. They reach the disk at a freeze or a shutdown.
	UnsyncedDir = "/unsynced/"
)

// CommandsDir has a file for each command that runs in the background. It is named for the command's id, and holds its text.
const CommandsDir = MemoryDir + "commands/"

const capabilities = wire.CapMachine | wire.CapExec | wire.CapFiles | wire.CapStorage

// powerOffAfter is how long a guest that has shut down waits for the node to end its machine.
const powerOffAfter = 2 * time.Second

var errHungUp = errors.New("the node has had the guest end its earlier calls")

// call is the guest's end of one connection from the node.
type call struct {
	vm *VM
	// number counts the machine's connections, in the order that the node made them.
	number int
	conn   net.Conn
	in     *wire.Reader
}

// serve answers the call. The connection breaks if the machine ends, or if any of the contexts does.
func (c *call) serve(lifetimes ...context.Context) {
	defer c.conn.Close()
	for _, lifetime := range append(lifetimes, c.vm.alive) {
		stop := context.AfterFunc(lifetime, func() { _ = c.conn.Close() })
		defer stop()
	}
	c.in = wire.NewReader(c.conn)
	_, _ = c.conn.Write(wire.Hello{Version: wire.Version, Capabilities: capabilities}.Append(nil))
	if refusal, ok := errors.AsType[*wire.Error](c.dispatch()); ok {
		_ = c.send(wire.TypeError, refusal)
		_ = c.awaitHangUp()
	}
}

// dispatch returns a [*wire.Error] to refuse the call. Any other error breaks the connection.
func (c *call) dispatch() error {
	if _, err := c.in.Hello(); err != nil {
		return err
	}
	kind, err := c.in.Next()
	if err != nil {
		return err
	}
	switch kind {
	case wire.CallHello, wire.CallMountRoot:
		return c.answer("guest.Hello", nil, func() error { return nil })
	case wire.CallActivity:
		return c.answer("guest.Activity", wire.Activity{IdleFor: 24 * time.Hour}, func() error { return nil })
	case wire.CallFreeze:
		return withArguments(c, c.freeze)
	case wire.CallThaw:
		return c.answer("guest.Thaw", nil, c.thaw)
	case wire.CallAfterRestore:
		return withArguments(c, c.afterRestore)
	case wire.CallShutdown:
		return c.answer("guest.Shutdown", nil, c.shutDown)
	case wire.CallExec:
		return withArguments(c, c.exec)
	case wire.CallAttach:
		return withArguments(c, c.attach)
	case wire.CallUpload:
		return withArguments(c, c.upload)
	case wire.CallOpen:
		return withArguments(c, c.open)
	case wire.CallVolumeOpen:
		return withArguments(c, c.openInVolume)
	case wire.CallVolumeFile:
		return withArguments(c, c.actInVolume)
	case wire.CallGenerations:
		return c.generations()
	}
	return wire.Errorf(wire.CodeUnsupported, "a fake guest has no call of type %d", kind)
}

func withArguments[A any](c *call, handle func(A) error) error {
	var arguments A
	if err := c.in.JSON(&arguments); err != nil {
		return err
	}
	return handle(arguments)
}

func (c *call) send(kind wire.Type, v any) error {
	frame, err := wire.AppendJSON(nil, kind, v)
	if err != nil {
		return err
	}
	_, err = c.conn.Write(frame)
	return err
}

// run passes a fault point, waits until the machine executes and ready says so, and then acts with the machine's lock held.
func (c *call) run(point string, ready func() bool, act func() error) error {
	vm := c.vm
	time.Sleep(requestTime)
	if err := vm.computer.hooks.Fault(point, vm); err != nil {
		return err
	}
	vm.mu.Lock()
	defer vm.mu.Unlock()
	defer vm.changed.Broadcast()
	if err := vm.await(context.Background(), func() bool { return vm.executing() && ready() }); err != nil {
		return err
	}
	if c.number < vm.hungUpAt {
		return errHungUp
	}
	return act()
}

// answer is [call.run] for a call that the agent answers even while the workload is frozen.
func (c *call) answer(point string, reply any, act func() error) error {
	if err := c.run(point, func() bool { return true }, act); err != nil {
		return err
	}
	return c.send(wire.TypeReply, reply)
}

// work is [call.run] for a call that reads or writes a file.
func (c *call) work(point string, act func() error) error {
	vm := c.vm
	if err := c.run(point, vm.thawed, act); err != nil {
		return err
	}
	vm.computer.hooks.Answered(vm)
	return nil
}

func (c *call) freeze(f wire.Freeze) error {
	vm := c.vm
	return c.answer("guest.Freeze", nil, func() error {
		if c.number < vm.thawedAt {
			return wire.Errorf(wire.CodeFailed, "the host has thawed the guest since it asked for this freeze")
		}
		vm.memory.Frozen = true
		vm.memory.ThawAfter = f.ThawAfter
		vm.resetThawTimer()
		return vm.sync()
	})
}

func (c *call) thaw() error {
	c.vm.thawedAt = max(c.vm.thawedAt, c.number)
	c.vm.thaw()
	return nil
}

func (c *call) afterRestore(id wire.Identity) error {
	vm := c.vm
	var resumed int64
	err := c.answer("guest.AfterRestore", nil, func() error {
		if id.MachineID != "" {
			vm.memory.MachineID = id.MachineID
		}
		if id.HangUp {
			vm.hungUpAt = c.number
		}
		if id.Resumed && vm.unstarted {
			resumed = vm.memory.ID
		}
		if err := vm.mountVolumes(id.Volumes); err != nil {
			return err
		}
		return c.thaw()
	})
	if resumed != 0 {
		vm.computer.hooks.Resumed(vm, resumed)
	}
	return err
}

func (c *call) shutDown() error {
	c.vm.shutDown = true
	time.AfterFunc(powerOffAfter, c.vm.Kill)
	return c.vm.sync()
}

// sync puts the guest's dirty files on its disk. The caller has the lock.
func (vm *VM) sync() error {
	if err := vm.emptyJournals(); err != nil {
		return err
	}
	if len(vm.memory.Dirty) == 0 {
		return nil
	}
	if err := vm.store(vm.memory.Dirty); err != nil {
		return err
	}
	clear(vm.memory.Dirty)
	return nil
}

// store writes files to the guest's disk. The caller has the lock.
func (vm *VM) store(files map[string]string) error {
	d, err := readDisk(vm.diskPath())
	if err != nil {
		return err
	}
	maps.Copy(d.Files, files)
	d.Writes++
	if err := writeDisk(vm.diskPath(), d); err != nil {
		return err
	}
	vm.memory.DiskWrites = d.Writes
	return nil
}

// exec takes any command but "false" as one that succeeds at once. One in the background runs until the guest ends.
func (c *call) exec(e wire.Exec) error {
	id := cmp.Or(e.ID, fmt.Sprint("command-", c.number))
	err := c.run("guest.Exec", c.vm.thawed, func() error {
		if e.Background {
			c.vm.memory.Files[CommandsDir+id] = e.Command
		}
		return nil
	})
	if err != nil {
		return err
	}
	if err := c.send(wire.TypeReply, wire.Started{ID: id, PID: c.number}); err != nil {
		return err
	}
	if e.Background {
		return c.awaitHangUp()
	}
	var exited wire.Exited
	if e.Command == "false" {
		exited.Code = 1
	}
	return c.send(wire.TypeExit, exited)
}

func (c *call) attach(a wire.Attach) error {
	err := c.answer("guest.Attach", wire.Started{ID: a.ID, PID: c.number}, func() error {
		if _, running := c.vm.memory.Files[CommandsDir+a.ID]; !running {
			return wire.Errorf(wire.CodeCommandNotFound, "no command has the id %q", a.ID)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return c.awaitHangUp()
}

func (c *call) awaitHangUp() error {
	_, err := io.Copy(io.Discard, c.conn)
	return err
}

func (c *call) upload(u wire.Upload) error {
	content, err := c.readBody()
	if err != nil {
		return err
	}
	vm := c.vm
	err = c.work("guest.Upload", func() error {
		at, isInVolume := vm.inVolume(u.Path)
		switch {
		case isInVolume:
			return vm.storeInVolume(at, content)
		case strings.HasPrefix(u.Path, MemoryDir):
			vm.memory.Files[u.Path] = content
		case strings.HasPrefix(u.Path, UnsyncedDir), u.NoSync:
			vm.memory.Dirty[u.Path] = content
		default:
			delete(vm.memory.Dirty, u.Path)
			return vm.store(map[string]string{u.Path: content})
		}
		return nil
	})
	if err != nil {
		return err
	}
	return c.send(wire.TypeReply, wire.Uploaded{Size: int64(len(content)), Synced: !u.NoSync})
}

// readBody reads data frames up to an end frame.
func (c *call) readBody() (string, error) {
	var body strings.Builder
	for {
		kind, err := c.in.Next()
		if err != nil || kind == wire.TypeEnd {
			return body.String(), err
		}
		if _, err := io.Copy(&body, c.in); err != nil {
			return "", err
		}
	}
}

// load returns a file, wherever it is kept. The caller has the lock.
func (vm *VM) load(path string) (string, error) {
	if at, isInVolume := vm.inVolume(path); isInVolume {
		return vm.loadFromVolume(at)
	}
	d, err := readDisk(vm.diskPath())
	if err != nil {
		return "", err
	}
	for _, files := range []map[string]string{vm.memory.Files, vm.memory.Dirty, d.Files} {
		if content, ok := files[path]; ok {
			return content, nil
		}
	}
	return "", wire.Errorf(wire.CodeNotFound, "open %s: no such file or directory", path)
}

func (c *call) open(o wire.Open) error {
	return c.serveFile(o.Path, func() (string, error) { return c.vm.load(o.Path) })
}

func (c *call) serveFile(path string, load func() (string, error)) error {
	var content string
	var loadErr error
	err := c.work("guest.Open", func() error {
		content, loadErr = load()
		return nil
	})
	if err != nil {
		return err
	}
	if loadErr != nil {
		return loadErr
	}
	size := int64(len(content))
	info := wire.FileInfo{Path: path, Size: size, ModTime: time.Now(), ETag: fmt.Sprintf(`"%d"`, serials.Add(1))}
	if err := c.send(wire.TypeReply, info); err != nil {
		return err
	}
	for {
		// The node ends the call by hanging up.
		if _, err := c.in.Next(); err != nil {
			return err
		}
		wanted, err := c.in.Range()
		if err != nil {
			return err
		}
		part := content[min(wanted.Offset, size):min(wanted.Offset+int64(wanted.Length), size)]
		if _, err := c.conn.Write(wire.Append(nil, wire.TypeData, []byte(part))); err != nil {
			return err
		}
	}
}
