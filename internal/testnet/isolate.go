// Package testnet gives tests a network of their own, with no uplink, and servers in it.
package testnet

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

const isolatedVariable = "WARREN_TEST_ISOLATED"

// Isolate starts the program again in network and mount namespaces of its own, with
// only loopback, and a resolver that is there. It returns in that second run. It needs root.
func Isolate() error {
	if os.Getenv(isolatedVariable) == fmt.Sprint(os.Getpid()) {
		if err := upLoopback(); err != nil {
			return err
		}
		return replaceResolver()
	}
	runtime.LockOSThread()
	self, err := os.Executable()
	if err != nil {
		return err
	}
	if err := unix.Unshare(unix.CLONE_NEWNET | unix.CLONE_NEWNS); err != nil {
		return err
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	proxies := []string{"http_proxy", "https_proxy", "no_proxy", "all_proxy"}
	env := slices.DeleteFunc(os.Environ(), func(v string) bool {
		name, _, _ := strings.Cut(v, "=")
		return name == isolatedVariable || slices.Contains(proxies, strings.ToLower(name))
	})
	return unix.Exec(self, os.Args, append(env, fmt.Sprint(isolatedVariable, "=", os.Getpid())))
}

func upLoopback() error {
	lo, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	return netlink.LinkSetUp(lo)
}

func replaceResolver() error {
	const path = "/etc/resolv.conf"
	// With no such file, programs ask loopback.
	if _, err := os.Stat(path); errors.Is(err, os.ErrNotExist) {
		return nil
	}
	f, err := os.CreateTemp("", "resolv-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	if _, err := f.WriteString("nameserver 127.0.0.1\n"); err != nil {
		return err
	}
	if err := f.Chmod(0o644); err != nil {
		return err
	}
	return unix.Mount(f.Name(), path, "", unix.MS_BIND, "")
}
