package system

import (
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	balloonDriver = "/sys/bus/virtio/drivers/virtio_balloon"
	// reportAfterBytes is how much more than at boot a guest must be seen to hold.
	reportAfterBytes = 64 << 20
	lookEvery        = 10 * time.Second
)

// ReportFreePages has the kernel tell the host of the memory that it frees, from when the guest
// has first used much. The kernel begins by listing all that is free, which would dirty
// megabytes in every idle clone. peak returns the most that the workload has held, or zero
// if the kernel doesn't say. awaitUse returns once that may have grown. Call look
// after taking memory outside the workload.
func ReportFreePages(peak func() int64, awaitUse func()) (look func()) {
	devices, _ := filepath.Glob(balloonDriver + "/virtio*")
	if len(devices) == 0 {
		return func() {}
	}
	device := []byte(filepath.Base(devices[0]))
	if err := os.WriteFile(balloonDriver+"/unbind", device, 0); err != nil {
		return func() {}
	}
	atBoot := freeMemory()
	bound := new(atomic.Bool)
	consider := func(peak int64) {
		if max(peak, atBoot-freeMemory()) >= reportAfterBytes && !bound.Swap(true) {
			go os.WriteFile(balloonDriver+"/bind", device, 0) //nolint:errcheck // The guest then only keeps its memory.
		}
	}
	go func() {
		for !bound.Load() {
			awaitUse()
			time.Sleep(lookEvery)
			consider(peak())
		}
	}()
	return func() { consider(0) }
}

func freeMemory() int64 {
	var info unix.Sysinfo_t
	_ = unix.Sysinfo(&info)
	return int64(info.Freeram) * int64(info.Unit)
}
