package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const jobUnit = `[Service]
ExecStart=/bin/sh /etc/lab-job
StandardOutput=tty
StandardError=tty
TTYPath=/dev/ttyS0
`

// bootSystem hands over to the systemd on the machine's disk, which runs the job and then reboots.
func bootSystem(j job) error {
	var words []string
	for _, word := range append([]string{"/host" + j.Argv[0]}, j.Argv[1:]...) {
		words = append(words, "'"+strings.ReplaceAll(word, "'", `'\''`)+"'")
	}
	in := func(path string) string { return filepath.Join(scratchDir, path) }
	script := fmt.Appendf(nil, "%s\necho $? >/dev/ttyS1\nsystemctl reboot\n", strings.Join(words, " "))
	if err := os.WriteFile(in("etc/lab-job"), script, 0o644); err != nil {
		return err
	}
	if err := os.WriteFile(in("etc/systemd/system/lab-job.service"), []byte(jobUnit), 0o644); err != nil {
		return err
	}
	if err := os.MkdirAll(in("host"), 0o755); err != nil {
		return err
	}
	if err := unix.PivotRoot(scratchDir, in("host")); err != nil {
		return err
	}
	if err := os.Chdir("/"); err != nil {
		return err
	}
	for _, dir := range []string{"proc", "sys", "dev", "run"} {
		_ = unix.Unmount("/host/"+dir, unix.MNT_DETACH)
	}
	return syscall.Exec("/lib/systemd/systemd", []string{"systemd"}, nil)
}
