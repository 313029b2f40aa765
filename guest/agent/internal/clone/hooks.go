package clone

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/agent/internal/command"
	"github.com/warren-sandbox/warren/guest/agent/internal/workload"
)

const (
	// hookDir holds the programs that run in each clone before its workload thaws.
	hookDir = "/etc/warren/clone.d"
	// hookTime is how long they have in all.
	hookTime = 10 * time.Second
	// quotedOutput is how much of a failed hook's output its error has.
	quotedOutput = 500
)

// RunHooks runs each executable in [hookDir] as root, in the order of their names, and stops at the
// first that fails. They run in a cgroup under cgroupRoot, and nothing that they start outlives them.
func RunHooks(cgroupRoot string) error {
	hooks := findHooks()
	if len(hooks) == 0 {
		return nil
	}
	dir := filepath.Join(cgroupRoot, workload.HooksName)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	cgroup, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer cgroup.Close()
	// What is outside the workload would never be frozen.
	defer os.WriteFile(filepath.Join(dir, "cgroup.kill"), []byte("1"), 0) //nolint:errcheck // There is no other way to try.
	deadline := time.After(hookTime)
	for _, path := range hooks {
		if err := runHook(path, cgroup, deadline); err != nil {
			return fmt.Errorf("the clone hook %s failed: %w", path, err)
		}
	}
	return nil
}

func findHooks() (paths []string) {
	entries, _ := os.ReadDir(hookDir)
	for _, entry := range entries {
		path := filepath.Join(hookDir, entry.Name())
		info, err := os.Stat(path)
		if err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			paths = append(paths, path)
		}
	}
	return paths
}

func runHook(path string, cgroup *os.File, deadline <-chan time.Time) error {
	input, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer input.Close()
	fd, err := unix.MemfdCreate("hook", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	output := os.NewFile(uintptr(fd), "hook")
	defer output.Close()

	_, exit, err := command.Spawn([]string{path}, &syscall.ProcAttr{
		Dir:   "/",
		Env:   []string{"PATH=" + command.DefaultPath, "HOME=/root"},
		Files: []uintptr{input.Fd(), output.Fd(), output.Fd()},
		Sys:   &syscall.SysProcAttr{Setsid: true, UseCgroupFD: true, CgroupFD: int(cgroup.Fd())},
	})
	if err != nil {
		return err
	}
	select {
	case status := <-exit:
		if status.Signaled() {
			return fmt.Errorf("it was ended by signal %d%s", status.Signal(), quoteOutput(output))
		}
		if status.ExitStatus() != 0 {
			return fmt.Errorf("exit code %d%s", status.ExitStatus(), quoteOutput(output))
		}
		return nil
	case <-deadline:
		return errors.New("it was still running after " + hookTime.String() + "; a hook can't wait for other processes, which are frozen")
	}
}

// quoteOutput returns a clause that quotes the end of a hook's output, if it has any.
func quoteOutput(output *os.File) string {
	info, err := output.Stat()
	if err != nil || info.Size() == 0 {
		return ""
	}
	buf := make([]byte, quotedOutput)
	n, _ := output.ReadAt(buf, max(info.Size()-quotedOutput, 0))
	return ": " + strings.TrimSpace(string(buf[:n]))
}
