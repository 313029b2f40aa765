package wrapper

import (
	"errors"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/warren-sandbox/warren/guest/agent/internal/docker"
	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	clientPath = wire.ToolsLibexec + "/docker"
	// probeLimit bounds a `docker info` that finds the daemon starting. Programs repeat
	// that command to learn whether Docker is up, and some give up on one that takes ten seconds.
	probeLimit = 7 * time.Second
	// promptAnswer is the time in which a daemon that is up answers a ping.
	promptAnswer = time.Second
)

var errStarting = errors.New("the daemon is still starting; try again")

// dockerd leads the daemon to the programs that it runs, which are on the tools disk.
func dockerd(args []string) (int, error) {
	settings := map[string]string{
		"PATH":           wire.ToolsBin + ":" + wire.ToolsLibexec + ":" + os.Getenv("PATH"),
		"XTABLES_LIBDIR": wire.ToolsXtables,
	}
	// Whoever passes it a socket can't know the pid that it will have.
	if os.Getenv("LISTEN_FDS") != "" {
		settings["LISTEN_PID"] = strconv.Itoa(os.Getpid())
	}
	for name, value := range settings {
		if err := os.Setenv(name, value); err != nil {
			return 0, err
		}
	}
	return 0, syscall.Exec(wire.ToolsLibexec+"/dockerd", args, os.Environ())
}

// dockerClient lets every command but `docker info` wait for as long as the daemon takes to start.
func dockerClient(args []string) (int, error) {
	deadline := time.Now().Add(probeLimit)
	isProbe := len(args) > 1 && args[1] == "info" && os.Getenv("DOCKER_HOST")+os.Getenv("DOCKER_CONTEXT") == ""
	if !isProbe || !docker.KeepsWaiting(promptAnswer) {
		return 0, syscall.Exec(clientPath, args, os.Environ())
	}
	if docker.KeepsWaiting(time.Until(deadline)) {
		return 0, errStarting
	}
	process, err := start(clientPath, args)
	if err != nil {
		return 0, err
	}
	overdue := time.AfterFunc(time.Until(deadline), func() { _ = process.Kill() })
	state, err := process.Wait()
	if !overdue.Stop() {
		return 0, errStarting
	}
	return state.ExitCode(), err
}
