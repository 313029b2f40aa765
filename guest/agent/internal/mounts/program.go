package mounts

import (
	"bufio"
	"os"
	"syscall"

	"github.com/warren-sandbox/warren/guest/agent/internal/command"
)

// spawn starts a program, and gives each line that it prints to heard. exit comes after the last of them.
func spawn(argv, env []string, sys *syscall.SysProcAttr, heard func(line string)) (pid int, exit <-chan syscall.WaitStatus, _ error) {
	input, err := os.Open(os.DevNull)
	if err != nil {
		return 0, nil, err
	}
	defer input.Close()
	r, w, err := os.Pipe()
	if err != nil {
		return 0, nil, err
	}
	defer w.Close()
	sys.Setsid = true
	pid, reaped, err := command.Spawn(argv, &syscall.ProcAttr{Dir: "/", Env: env, Files: []uintptr{input.Fd(), w.Fd(), w.Fd()}, Sys: sys})
	if err != nil {
		_ = r.Close()
		return 0, nil, err
	}
	ended := make(chan syscall.WaitStatus, 1)
	go func() {
		defer r.Close()
		lines := bufio.NewReader(r)
		for {
			line, _, err := lines.ReadLine()
			if err != nil {
				break
			}
			heard(string(line))
		}
		ended <- <-reaped
	}()
	return pid, ended, nil
}
