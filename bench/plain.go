package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/node/network"
	"github.com/warren-sandbox/warren/node/vmm"
)

// bootPlain boots what one would run without Warren: a VM with a sandbox's size, kernel and image, on
// anonymous huge pages, with io_uring and no jail. Its disk is a new file straight under dir.
func (k *kit) bootPlain(ctx context.Context, dir string) (_ *bare, _ workplace, err error) {
	b, err := k.prepare(ctx, filepath.Dir(k.dir))
	if err != nil {
		return nil, workplace{}, err
	}
	defer func() {
		if err != nil {
			b.end()
		}
	}()
	disk := filepath.Join(dir, filepath.Base(string(b.dir))+".disk")
	if err := cowfs.NewDisk(ctx, disk, k.plan.Shape.FSCapacityBytes); err != nil {
		return nil, workplace{}, err
	}
	// The hypervisor has it open by then.
	defer os.Remove(disk)
	path, _ := k.driver.Command(k.plan)
	if ctx, err = b.launch(ctx, path, k.plainArguments(disk)...); err != nil {
		return nil, workplace{}, err
	}
	agent, err := b.greet(ctx)
	if err != nil {
		return nil, workplace{}, err
	}
	pid := b.process.Process.Pid
	if !hasRing(pid) {
		return nil, workplace{}, errors.New("the plain VM has no io_uring, which this host may have turned off")
	}
	syscall.Sync()
	return b, inGuest(agent, pid, k.run), nil
}

func (k *kit) plainArguments(disk string) []string {
	const readOnly = ",image_type=raw,readonly=on"
	shape := k.plan.Shape
	args := []string{
		"--cpus", fmt.Sprintf("boot=%d,nested=off", shape.VCPUs), "--memory", fmt.Sprintf("size=%d,thp=on", shape.MemBytes),
		"--kernel", vmm.KernelFile, "--initramfs", vmm.InitramfsFile, "--cmdline", k.plan.Cmdline, "--serial", "null", "--console", "off",
		"--vsock", "cid=3,socket=" + vsockSocket, "--net",
		fmt.Sprintf("tap=%s,mac=%s,offload_csum=on,offload_tso=on,offload_ufo=on", network.TapName, network.GuestMAC),
	}
	disks := []string{"--disk", "image_type=raw,path=" + disk}
	if k.plan.RootOnPmem {
		args = append(args, "--pmem", "discard_writes=on,file="+vmm.RootFile)
	} else {
		disks = append(disks, "path="+vmm.RootFile+readOnly)
	}
	if k.plan.Tools {
		disks = append(disks, "path="+vmm.ToolsFile+readOnly)
	}
	return append(args, disks...)
}

// vsockSocket is where the driver looks for it.
const vsockSocket = "vsock.sock"

func hasRing(pid int) bool {
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
	return slices.ContainsFunc(descriptors, func(path string) bool {
		target, _ := os.Readlink(path)
		return target == "anon_inode:[io_uring]"
	})
}
