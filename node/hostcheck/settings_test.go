package hostcheck

import (
	"io/fs"
	"testing"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestOnlyHarmfulKernelSettingsAreReported(t *testing.T) {
	const (
		yama       = "proc/sys/kernel/yama/ptrace_scope"
		overcommit = "proc/sys/vm/overcommit_memory"
		symbols    = "proc/kallsyms"
		mounts     = "proc/mounts"
		hugePages  = "sys/module/kvm/parameters/nx_huge_pages"
		olderKVM   = "0000000000000000 t kvm_vm_create_worker_thread\t[kvm]"
	)
	type files = map[string]string
	for name, c := range map[string]struct {
		check func(fs.FS) error
		host  files
		says  string
	}{
		"no Yama":                   {checkPtrace, nil, ""},
		"only root may trace":       {checkPtrace, files{yama: "2"}, ""},
		"nobody may trace":          {checkPtrace, files{yama: "3"}, "set it to 2"},
		"the usual overcommit":      {checkOvercommit, files{overcommit: "0"}, ""},
		"no overcommit":             {checkOvercommit, files{overcommit: "2"}, "vm.overcommit_memory=0"},
		"a newer KVM":               {checkQuickStarts, files{symbols: "0000000000000000 T vhost_task_create"}, ""},
		"an older KVM":              {checkQuickStarts, files{symbols: olderKVM, hugePages: "N"}, "favordynmods"},
		"an older KVM, no thread":   {checkQuickStarts, files{symbols: olderKVM, hugePages: "never"}, ""},
		"an older KVM, quick moves": {checkQuickStarts, files{symbols: olderKVM, mounts: "cgroup2 /sys/fs/cgroup cgroup2 rw,favordynmods 0 0"}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			root := fstest.MapFS{}
			for path, text := range c.host {
				root[path] = &fstest.MapFile{Data: []byte(text + "\n")}
			}
			err := c.check(root)
			if c.says == "" {
				testenv.Must(t, err)
			} else {
				testenv.Fails(t, err, nil, c.says)
			}
		})
	}
}

func TestAssetsOnANoexecMountAreReported(t *testing.T) {
	testenv.Root(t)
	dir := t.TempDir()
	testenv.Must(t, unix.Mount("assets", dir, "tmpfs", 0, "size=4k"))
	defer func() { testenv.Must(t, unix.Unmount(dir, unix.MNT_DETACH)) }()
	testenv.Must(t, Executable(dir))
	testenv.Must(t, unix.Mount("", dir, "", unix.MS_REMOUNT|unix.MS_NOEXEC, ""))
	testenv.Fails(t, Executable(dir), nil, "noexec", "--assets-dir")
}
