package network

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/internal/osthread"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// openTap attaches to a namespace's tap as a hypervisor does, and lets go of it.
func openTap(ns *Namespace) error {
	return osthread.Disposable(func() error {
		if err := ns.Enter(); err != nil {
			return err
		}
		fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		request, err := unix.NewIfreq(TapName)
		if err != nil {
			return err
		}
		request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
		return unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
	})
}

func TestANewTapCanBeOpenedWhileOtherProcessesStart(t *testing.T) {
	testenv.Root(t)
	var starters sync.WaitGroup
	t.Cleanup(starters.Wait)
	for range 4 {
		starters.Go(func() {
			for t.Context().Err() == nil {
				_ = exec.Command("true").Run()
			}
		})
	}
	for range 100 {
		ns, err := New(0)
		testenv.Must(t, err)
		err = openTap(ns)
		testenv.Must(t, errors.Join(err, ns.Close()))
	}
}

func TestATapHasNoneOfTheSettingsThatItsNamespaceInherited(t *testing.T) {
	testenv.Root(t)
	const settings = "/proc/sys/net/ipv4/conf"
	names := []string{"accept_local", "log_martians", "route_localnet", "arp_ignore"}
	var stillOn []string
	testenv.Must(t, osthread.Disposable(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return err
		}
		// This is how a namespace starts out on a host that has them on.
		var errs []error
		for _, name := range names {
			for _, devices := range []string{"all", "default"} {
				errs = append(errs, os.WriteFile(filepath.Join(settings, devices, name), []byte("1"), 0))
			}
		}
		errs = append(errs, resetInherited(), addTap(0))
		for _, name := range names {
			for _, devices := range []string{"all", TapName} {
				value, err := os.ReadFile(filepath.Join(settings, devices, name))
				errs = append(errs, err)
				if string(value) != "0\n" {
					stillOn = append(stillOn, devices+"/"+name)
				}
			}
		}
		return errors.Join(errs...)
	}))
	testenv.Equal(t, "settings that are still on", stillOn, nil)
}

func TestALimitOnNamespacesIsNotTakenForAFullDisk(t *testing.T) {
	testenv.Root(t)
	const inside = "WARREN_TEST_IN_USER_NAMESPACE"
	if os.Getenv(inside) != "" {
		testenv.Must(t, os.WriteFile("/proc/sys/user/max_net_namespaces", []byte("0"), 0))
		_, err := New(0)
		testenv.Fails(t, err, nil, "user.max_net_namespaces")
		testenv.Equal(t, "it is a full disk's error", errors.Is(err, unix.ENOSPC), false)
		return
	}
	// A user namespace has limits of its own, so the host's are left alone.
	root := []syscall.SysProcIDMap{{Size: 1}}
	child := exec.Command("/proc/self/exe", "-test.run", "^"+t.Name()+"$")
	child.Env = append(os.Environ(), inside+"=1")
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWUSER, UidMappings: root, GidMappings: root}
	said, err := child.CombinedOutput()
	if child.Process == nil {
		t.Skip("user namespaces are refused:", err)
	}
	if err != nil {
		t.Fatalf("%v: %s", err, said)
	}
}
