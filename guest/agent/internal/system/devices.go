package system

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A driver probes in the background. A device is looked for at each event and every devicePoll, for up to deviceWait.
	devicePoll = 250 * time.Millisecond
	deviceWait = time.Minute
)

// Rescan has the kernel look for devices that nothing has announced.
func Rescan() error { return os.WriteFile("/sys/bus/pci/rescan", []byte("1"), 0) }

// AwaitDisk returns the device of the disk that has a serial number, once it is there.
func AwaitDisk(serial string) (device string, _ error) {
	// Each look at a serial number is a request to the hypervisor.
	others := map[string]bool{"vda": true}
	err := await(func() error {
		disks, _ := filepath.Glob("/sys/block/vd*")
		for _, disk := range slices.Backward(disks) {
			name := filepath.Base(disk)
			if others[name] {
				continue
			}
			found, err := os.ReadFile(filepath.Join(disk, "serial"))
			if string(found) == serial {
				device = filepath.Join("/dev", name)
				return nil
			}
			others[name] = err == nil
		}
		return fmt.Errorf("no disk has the serial number %s; the guest kernel may lack PCI hotplug", serial)
	})
	if err != nil {
		return "", err
	}
	return device, awaitDevice(device)
}

func awaitDevice(path string) error {
	return await(func() error {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		return f.Close()
	})
}

// await repeats a look for devices until it finds them. Looking more often would take the processor from the drivers.
func await(look func() error) error {
	if look() == nil {
		return nil
	}
	events, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_KOBJECT_UEVENT)
	if err != nil {
		return err
	}
	defer unix.Close(events)
	if err := unix.Bind(events, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: 1}); err != nil {
		return err
	}
	if err := unix.SetsockoptTimeval(events, unix.SOL_SOCKET, unix.SO_RCVTIMEO, new(unix.NsecToTimeval(int64(devicePoll)))); err != nil {
		return err
	}
	deadline := time.Now().Add(deviceWait)
	for {
		err := look()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		awaitBlockEvent(events)
	}
}

// awaitBlockEvent returns once the kernel has announced a block device, or has been silent for a time.
func awaitBlockEvent(events int) {
	event := make([]byte, 4096)
	for {
		n, err := unix.Read(events, event)
		if err != nil || bytes.Contains(event[:n], []byte("SUBSYSTEM=block")) {
			return
		}
	}
}
