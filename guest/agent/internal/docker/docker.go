// Package docker starts the tools disk's Docker daemon when a program first connects to its socket.
package docker

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/agent/internal/command"
	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	daemonPath = wire.ToolsBin + "/" + wire.WrapDockerd
	logPath    = "/var/log/dockerd.log"
	// refusalTime is how long clients are told why the daemon failed, before one starts it again.
	refusalTime = 5 * time.Second
	// startTime is how long a daemon that is killed counts as having failed to start.
	startTime = time.Minute
	// quotedLog is how much of the log's end they are told.
	quotedLog = 600
)

// runState is what an ordinary machine loses with its /run, which here is on the disk.
var runState = []string{socketPath, "/var/run/docker.pid", "/var/run/docker", "/run/docker", "/run/containerd"}

// Offer listens on Docker's socket, unless the tools disk has no daemon or the image has its own.
// env returns the variables that a daemon starts with.
func Offer(load command.Workload, env func() map[string]string) error {
	if _, missing := os.Stat(daemonPath); missing != nil || imageHasDaemon() {
		return nil
	}
	for _, path := range runState {
		if err := os.RemoveAll(path); err != nil {
			return err
		}
	}
	s, err := listen()
	if err != nil {
		return err
	}
	go serve(s, load, env)
	return nil
}

func imageHasDaemon() bool {
	for _, dir := range filepath.SplitList(command.DefaultPath) {
		path, err := filepath.EvalSymlinks(filepath.Join(dir, wire.WrapDockerd))
		if err == nil && path != wire.AgentPath {
			return true
		}
	}
	return false
}

// RestartContainers starts the daemon if a container is to run whenever the machine does.
func RestartContainers() {
	configs, _ := filepath.Glob("/var/lib/docker/containers/*/hostconfig.json")
	for _, path := range configs {
		var config struct{ RestartPolicy struct{ Name string } }
		data, _ := os.ReadFile(path)
		_ = json.Unmarshal(data, &config)
		if policy := config.RestartPolicy.Name; policy == "always" || policy == "unless-stopped" {
			KeepsWaiting(0)
			return
		}
	}
}

var errOwnDaemon = errors.New("the sandbox has a dockerd of its own, which isn't listening yet")

// daemonRuns reports whether a command has started a daemon, which will take over the socket's path.
func daemonRuns() bool {
	names, _ := filepath.Glob("/proc/[0-9]*/comm")
	return slices.ContainsFunc(names, func(path string) bool {
		name, _ := os.ReadFile(path)
		return string(name) == wire.WrapDockerd+"\n"
	})
}

func serve(s *socket, load command.Workload, env func() map[string]string) {
	for {
		s.awaitClient()
		if imageHasDaemon() || daemonRuns() {
			s.answerAll(refusal(errOwnDaemon), 100*time.Millisecond)
			continue
		}
		if err := runPatiently(s, load, env()); err != nil {
			s.answerAll(refusal(err), refusalTime)
		}
	}
}

// runPatiently starts the daemon again if it has only given up on containerd. It allows that
// 15 seconds, which a busy guest can miss when it first reads those programs from its disk.
func runPatiently(s *socket, load command.Workload, env map[string]string) (err error) {
	const tries = 5
	for range tries {
		err = runDaemon(s, load, env)
		if err == nil || !strings.Contains(err.Error(), "timeout waiting for containerd") {
			break
		}
	}
	return err
}

// runDaemon returns when the daemon has ended.
func runDaemon(s *socket, load command.Workload, env map[string]string) error {
	if err := os.MkdirAll(filepath.Dir(logPath), 0o755); err != nil {
		return err
	}
	log, err := os.OpenFile(logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	defer log.Close()
	input, err := os.Open(os.DevNull)
	if err != nil {
		return err
	}
	defer input.Close()
	attr := &syscall.ProcAttr{
		Dir:   "/",
		Env:   []string{"PATH=" + command.DefaultPath, "HOME=/root", "LISTEN_FDS=1"},
		Files: []uintptr{input.Fd(), log.Fd(), log.Fd(), uintptr(s.fd)},
	}
	for name, value := range env {
		attr.Env = append(attr.Env, name+"="+value)
	}
	var exit <-chan syscall.WaitStatus
	group, err := load.Enter(func(sys *syscall.SysProcAttr) (err error) {
		sys.Setsid = true
		attr.Sys = sys
		_, exit, err = command.Spawn([]string{daemonPath, "--host", "fd://"}, attr)
		return err
	})
	if err != nil {
		return err
	}
	defer group.Leave()
	began := time.Now()
	status := <-exit
	// The daemon shares the socket's flags.
	_ = unix.SetNonblock(s.fd, true)
	if status.Exited() && status.ExitStatus() != 0 {
		return fmt.Errorf("it exited with code %d, and %s ends with: %s", status.ExitStatus(), logPath, endOfLog())
	}
	if status.Signaled() && time.Since(began) < startTime {
		return fmt.Errorf("it got the signal %q, perhaps for want of memory", status.Signal())
	}
	return nil
}

func endOfLog() string {
	log, err := os.Open(logPath)
	if err != nil {
		return err.Error()
	}
	defer log.Close()
	info, err := log.Stat()
	if err != nil {
		return err.Error()
	}
	end := make([]byte, quotedLog)
	n, _ := log.ReadAt(end, max(info.Size()-quotedLog, 0))
	lines := strings.Split(strings.TrimSpace(string(end[:n])), "\n")
	return lines[len(lines)-1]
}

// refusal is an HTTP response that Docker's clients show as the daemon's error.
func refusal(err error) []byte {
	body, _ := json.Marshal(map[string]string{"message": "Docker's daemon didn't start: " + err.Error()})
	const head = "HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s"
	return fmt.Appendf(nil, head, len(body), body)
}
