package command

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/agent/internal/account"
	"github.com/warren-sandbox/warren/guest/agent/internal/workload"
	"github.com/warren-sandbox/warren/guest/wire"
)

var errStdinClosed = wire.Errorf(wire.CodeStdinClosed, "the command's stdin is closed")

// process is the agent's end of a command's process.
type process struct {
	pid   int
	exit  <-chan syscall.WaitStatus
	group workload.Group
	// outputs are stdout and stderr, or the pty alone.
	outputs []*os.File
	pty     bool

	writing     sync.Mutex
	stdin       *os.File
	stdinClosed atomic.Bool
}

func (t *Table) spawn(e wire.Exec) (_ *process, err error) {
	user, err := account.Find(e.Run.User)
	if err != nil {
		return nil, err
	}
	dir := cmp.Or(e.Run.WorkDir, "/")
	if e.Login {
		dir = loginDir(e, user)
	}
	if !isDir(dir) {
		return nil, wire.Errorf(wire.CodeInvalid, "the working directory %s doesn't exist in the sandbox, or is not a directory", dir)
	}
	env := environment(e, user)
	prog, err := resolve(e, dir, env["PATH"])
	if err != nil {
		return nil, err
	}

	p := &process{pty: e.PTY}
	var theirs []int
	defer func() {
		for _, fd := range theirs {
			_ = unix.Close(fd)
		}
		if err != nil {
			for _, f := range append(p.outputs, p.stdin) {
				_ = f.Close()
			}
		}
	}()
	if e.PTY {
		theirs, err = p.openPTY(e.Cols, e.Rows)
	} else {
		theirs, err = p.openPipes()
	}
	if err == nil && prog.script != "" {
		theirs, err = withScript(theirs, prog.script)
	}
	if err != nil {
		return nil, fmt.Errorf("open the command's streams: %w", err)
	}
	attr := &syscall.ProcAttr{Dir: dir, Env: env.list()}
	for _, fd := range theirs {
		attr.Files = append(attr.Files, uintptr(fd))
		if user.UID != 0 {
			// Otherwise the user couldn't open /dev/stdout.
			_ = unix.Fchown(fd, int(user.UID), -1)
		}
	}
	p.group, err = t.load.Enter(func(sys *syscall.SysProcAttr) (err error) {
		sys.Setsid = true
		sys.Setctty = e.PTY
		sys.Credential = &syscall.Credential{Uid: user.UID, Gid: user.GID, Groups: user.Groups, NoSetGroups: os.Geteuid() != 0}
		attr.Sys = sys
		p.pid, p.exit, err = t.reaper.start(prog.path, prog.argv, attr)
		return err
	})
	if err != nil {
		return nil, startError(prog.path, err)
	}
	if e.CloseStdin {
		p.CloseStdin()
	}
	return p, nil
}

// loginDir falls back to "/" for a user whose home doesn't exist, as login(1) does.
func loginDir(e wire.Exec, user account.Account) string {
	dir := user.Locate(wire.Place{Path: e.Dir, Run: e.Run})
	if e.Dir == "" && e.Run.WorkDir == "" && !isDir(dir) {
		return "/"
	}
	return dir
}

func isDir(path string) bool {
	stat, err := os.Stat(path)
	return err == nil && stat.IsDir()
}

func startError(path string, err error) error {
	code, why := wire.CodeInvalid, ""
	switch {
	case errors.Is(err, syscall.EAGAIN):
		code = wire.CodeTooManyCommands
		why = "; the sandbox has run out of processes, which its memory bounds; end some, or raise mem_bytes"
	case errors.Is(err, syscall.ENOMEM):
		code = wire.CodeTooManyCommands
		why = "; the sandbox has run out of memory; end some processes, or raise mem_bytes"
	case errors.Is(err, syscall.ENOENT):
		why = "; its interpreter or dynamic loader is missing"
	case errors.Is(err, syscall.EACCES):
		why = "; the user can't run it, or can't enter the working directory"
	case errors.Is(err, syscall.EINVAL):
		why = "; the command or its environment may hold a NUL byte"
	}
	return wire.Errorf(code, "start %s: %v%s", path, err, why)
}

// openPipes returns the process's ends. Those must block, and the agent's must not.
func (p *process) openPipes() (theirs []int, err error) {
	for stream := range 3 {
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
			return theirs, err
		}
		ours, other := ends[0], ends[1]
		if stream == 0 {
			ours, other = other, ours
		}
		theirs = append(theirs, other)
		err := unix.SetNonblock(ours, true)
		f := os.NewFile(uintptr(ours), "pipe")
		if stream == 0 {
			p.stdin = f
		} else {
			p.outputs = append(p.outputs, f)
		}
		if err != nil {
			return theirs, err
		}
	}
	return theirs, nil
}

func (p *process) openPTY(cols, rows uint16) (theirs []int, err error) {
	master, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	p.stdin = os.NewFile(uintptr(master), "pty")
	p.outputs = []*os.File{p.stdin}
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return nil, err
	}
	p.Resize(cols, rows)
	if err := eraseWholeCharacters(master); err != nil {
		return nil, err
	}
	for range 3 {
		fd, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC)
		if errno != 0 {
			return theirs, errno
		}
		theirs = append(theirs, int(fd))
	}
	return theirs, nil
}

// eraseWholeCharacters tells a pty that its input is UTF-8, as a terminal does. Backspace would otherwise erase one byte.
func eraseWholeCharacters(pty int) error {
	settings, err := unix.IoctlGetTermios(pty, unix.TCGETS)
	if err != nil {
		return err
	}
	settings.Iflag |= unix.IUTF8
	return unix.IoctlSetTermios(pty, unix.TCSETS, settings)
}

// withScript adds a descriptor from which the script can be read.
func withScript(fds []int, script string) ([]int, error) {
	fd, err := unix.MemfdCreate("command", unix.MFD_CLOEXEC)
	if err != nil {
		return fds, err
	}
	_, err = unix.Pwrite(fd, []byte(script), 0)
	return append(fds, fd), err
}

// Resize sets the size of the pty, if there is one. Zero means the default.
func (p *process) Resize(cols, rows uint16) {
	if p.pty {
		control(p.stdin, func(fd int) {
			_ = unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Col: cmp.Or(cols, 80), Row: cmp.Or(rows, 24)})
		})
	}
}

// Input writes to stdin. It calls stalled for each second that the command
// doesn't read, and gives up if that fails.
func (p *process) Input(data []byte, stalled func() error) error {
	p.writing.Lock()
	defer p.writing.Unlock()
	for len(data) > 0 {
		if p.stdinClosed.Load() {
			return errStdinClosed
		}
		_ = p.stdin.SetWriteDeadline(time.Now().Add(time.Second))
		n, err := p.stdin.Write(data)
		data = data[n:]
		if errors.Is(err, os.ErrDeadlineExceeded) {
			err = stalled()
		} else if err != nil {
			err = errStdinClosed
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// CloseStdin makes the command read EOF. It does nothing to a pty.
func (p *process) CloseStdin() {
	if !p.pty {
		p.closeInput()
	}
}

func (p *process) closeInput() {
	wasClosed := p.stdinClosed.Swap(true)
	if !wasClosed && !p.pty {
		_ = p.stdin.Close()
	}
}
