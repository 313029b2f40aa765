package jail

import (
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
)

// workDir is where a jailed process sees Spec.Dir.
const workDir = "/vm"

// libraryPaths is what a dynamically linked program gets to read. The release
// build of Cloud Hypervisor is static, and gets none of it.
var libraryPaths = []string{"/usr", "/lib", "/lib64", "/etc/ld.so.cache"}

// root lists what a jail's root directory holds, by the paths seen inside.
type root struct {
	program  string
	readable []string
	devices  []string
}

// enterRoot gives the calling thread a private root directory on a tmpfs. Its
// device nodes belong to the jail's user, so the host's permissions on
// /dev/kvm and /dev/net/tun don't matter.
func enterRoot(spec Spec) (root, error) {
	program, err := filepath.EvalSymlinks(spec.Path)
	if err != nil {
		return root{}, err
	}
	r := root{
		program: "/bin/" + filepath.Base(spec.Path),
		devices: []string{"/dev/null", "/dev/urandom", "/dev/net/tun"},
	}
	if spec.KVM {
		r.devices = append(r.devices, "/dev/kvm")
	}
	dynamic, err := isDynamic(program)
	if err != nil {
		return root{}, err
	}

	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return root{}, fmt.Errorf("make a mount namespace: %w", err)
	}
	unix.Umask(0o022)
	// As a slave, this namespace sends no mount to the host, and doesn't keep
	// the host from unmounting.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return root{}, fmt.Errorf("unshare mounts: %w", err)
	}
	top := spec.Mountpoint
	if err := unix.Mount("warren-jail", top, "tmpfs", unix.MS_NOSUID, "mode=0755,size=64k"); err != nil {
		return root{}, fmt.Errorf("mount tmpfs: %w", err)
	}

	const readOnly = unix.MS_RDONLY | unix.MS_NODEV
	if dynamic {
		for _, path := range libraryPaths {
			err := bind(path, top+path, readOnly)
			if errors.Is(err, fs.ErrNotExist) {
				continue
			}
			if err != nil {
				return root{}, err
			}
			r.readable = append(r.readable, path)
		}
	}
	// A packaged program looks for its data beside its own path.
	if inUsr, _ := filepath.Rel("/usr", program); dynamic && filepath.IsLocal(inUsr) {
		r.program = program
	} else if err := bind(program, top+r.program, readOnly); err != nil {
		return root{}, err
	}
	r.readable = append(r.readable, r.program)
	if err := bind(spec.Dir, top+workDir, unix.MS_NODEV|unix.MS_NOEXEC); err != nil {
		return root{}, err
	}
	for _, path := range r.devices {
		if err := copyDevice(path, top+path, spec.UID); err != nil {
			return root{}, err
		}
	}
	if err := unix.Chroot(top); err != nil {
		return root{}, fmt.Errorf("chroot: %w", err)
	}
	unix.Umask(0o077)
	return r, unix.Chdir(workDir)
}

func isDynamic(program string) (bool, error) {
	f, err := elf.Open(program)
	if err != nil {
		return false, fmt.Errorf("read %s as a program: %w", program, err)
	}
	defer f.Close()
	return slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }), nil
}

func bind(from, to string, flags uintptr) error {
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	if info.IsDir() {
		err = os.MkdirAll(to, 0o755)
	} else if err = os.MkdirAll(filepath.Dir(to), 0o755); err == nil {
		err = unix.Mknod(to, unix.S_IFREG, 0)
	}
	if err == nil {
		err = unix.Mount(from, to, "", unix.MS_BIND, "")
	}
	if err == nil {
		err = unix.Mount("", to, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_NOSUID|flags, "")
	}
	if err != nil {
		return fmt.Errorf("bind %s: %w", from, err)
	}
	return nil
}

func copyDevice(from, to string, uid int) error {
	var st unix.Stat_t
	if err := unix.Stat(from, &st); err != nil {
		return fmt.Errorf("stat %s: %w", from, err)
	}
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	if err := unix.Mknod(to, unix.S_IFCHR|0o600, int(st.Rdev)); err != nil {
		return fmt.Errorf("make %s: %w", from, err)
	}
	return os.Chown(to, uid, uid)
}
