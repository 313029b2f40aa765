package system

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	minEntropy  = 32
	maxHostname = 64
	// hostsMark ends the one line of /etc/hosts that the agent maintains.
	hostsMark = " # this sandbox"
)

// Adopt gives the guest its own random state, time and names.
func Adopt(id wire.Identity) error {
	if len(id.Entropy) < minEntropy {
		return wire.Errorf(wire.CodeInvalid, "the guest needs %d bytes of entropy and got %d", minEntropy, len(id.Entropy))
	}
	if err := reseed(id.Entropy); err != nil {
		return fmt.Errorf("reseed the kernel: %w", err)
	}
	// The time is a little old when it arrives, which must not turn a right clock back.
	if ahead := time.Since(id.Time); ahead < 0 || ahead > time.Second {
		now := unix.NsecToTimespec(id.Time.UnixNano())
		if err := unix.ClockSettime(unix.CLOCK_REALTIME, &now); err != nil {
			return fmt.Errorf("set the clock: %w", err)
		}
	}
	if name := id.Hostname[:min(len(id.Hostname), maxHostname)]; name != "" {
		if err := unix.Sethostname([]byte(name)); err != nil {
			return fmt.Errorf("set the hostname: %w", err)
		}
		rewrite("/etc/hostname", func(string) string { return name + "\n" })
		rewrite("/etc/hosts", func(old string) string { return hosts(old, name) })
	}
	if id.MachineID != "" {
		rewrite("/etc/machine-id", func(string) string { return strings.ReplaceAll(id.MachineID, "-", "") + "\n" })
	}
	return nil
}

// reseed forces the kernel to use new entropy now. By itself it would wait for
// up to a minute, and clones would return the same bytes until then.
func reseed(entropy []byte) error {
	fd, err := unix.Open("/dev/urandom", unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	pool := binary.NativeEndian.AppendUint32(nil, uint32(8*len(entropy)))
	pool = append(binary.NativeEndian.AppendUint32(pool, uint32(len(entropy))), entropy...)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.RNDADDENTROPY, uintptr(unsafe.Pointer(&pool[0]))); errno != 0 {
		return errno
	}
	return unix.IoctlSetInt(fd, unix.RNDRESEEDCRNG, 0)
}

// hosts returns /etc/hosts with the guest's own name, and all else kept.
func hosts(old, name string) string {
	var b strings.Builder
	if !strings.Contains(old, "localhost") {
		b.WriteString("127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n")
	}
	for line := range strings.Lines(old) {
		line = strings.TrimSuffix(line, "\n")
		if !strings.HasSuffix(line, hostsMark) {
			b.WriteString(line + "\n")
		}
	}
	return b.String() + "127.0.1.1\t" + name + hostsMark + "\n"
}

// rewrite edits a small file in place, which works on a full disk too. It is
// best effort: what a user did to these files must not keep a guest from starting.
func rewrite(path string, edit func(old string) string) (done bool) {
	const flags = os.O_RDWR | os.O_CREATE | unix.O_NOFOLLOW | unix.O_NONBLOCK
	f, err := os.OpenFile(path, flags, 0o644)
	if err != nil {
		// The image has no /etc, or the file is a link to something that isn't running.
		_ = os.Mkdir("/etc", 0o755)
		if _, err := os.Readlink(path); err == nil {
			_ = os.Remove(path)
		}
		if f, err = os.OpenFile(path, flags, 0o644); err != nil {
			return false
		}
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > 4<<20 {
		return false
	}
	old, err := io.ReadAll(f)
	if err != nil {
		return false
	}
	text := edit(string(old))
	if text == string(old) {
		return true
	}
	if len(text) > len(old) {
		// On a full disk it fails here, and not half written.
		err := unix.Fallocate(int(f.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, int64(len(text)))
		if errors.Is(err, unix.ENOSPC) {
			return false
		}
	}
	if _, err := f.WriteAt([]byte(text), 0); err != nil {
		return false
	}
	if len(text) < len(old) {
		err = f.Truncate(int64(len(text)))
	}
	return err == nil
}
