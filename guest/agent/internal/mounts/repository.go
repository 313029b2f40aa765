package mounts

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/guest/wire"
)

// refetchWait is the pause after a failure, for a repository that is to be fetched only once.
const refetchWait = time.Minute

// gitSettings keep one commit and no history, and give up on a server that has stalled.
var gitSettings = []string{
	"-c", "core.logAllRefUpdates=false", "-c", "gc.pruneExpire=now", "-c", "gc.autoDetach=false", "-c", "maintenance.autoDetach=false",
	"-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=120", "-c", "init.defaultBranch=main",
}

// repository is a mount that shows a checkout. It is read-only, since a refresh would drop any change.
type repository struct {
	wire.Mount
	dir string
	set *Set
}

// start shows the checkout of an earlier boot if there can't be a new one now, and then returns why not.
func (r *repository) start() error {
	if err := needTool(wire.GitPath); err != nil {
		return err
	}
	if err := r.show(); err != nil {
		return err
	}
	err := r.refresh()
	go r.keepFresh(err)
	return err
}

func (r *repository) show() error {
	for _, dir := range []string{r.dir, r.Path} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
	}
	if err := unix.Mount(r.dir, r.Path, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	return unix.Mount("", r.Path, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, "")
}

func (r *repository) keepFresh(last error) {
	for r.Refresh > 0 || last != nil {
		time.Sleep(cmp.Or(r.Refresh, refetchWait))
		err := r.refresh()
		if err != nil && last == nil {
			fmt.Printf("mount %s is not up to date: %v\n", r.ID, err)
		}
		last = err
	}
}

func (r *repository) refresh() error {
	// Only a Git that was killed has left any.
	locks, _ := filepath.Glob(filepath.Join(r.dir, ".git", "*.lock"))
	for _, lock := range locks {
		_ = os.Remove(lock)
	}
	if _, missing := os.Stat(filepath.Join(r.dir, ".git", "index")); missing != nil {
		if err := r.git("init", "--quiet"); err != nil {
			return err
		}
	}
	if err := r.git("fetch", "--quiet", "--depth=1", "--no-tags", "--", r.Repository.URL, r.Repository.Ref); err != nil {
		return err
	}
	return r.git("checkout", "--quiet", "--force", "--detach", "FETCH_HEAD")
}

// git runs as part of the workload, so a capture finds it frozen. It reads none of the image's settings.
func (r *repository) git(args ...string) error {
	argv := append(append([]string{wire.GitPath, "-C", r.dir}, gitSettings...), args...)
	env := []string{
		"PATH=" + wire.ToolsGit, "GIT_EXEC_PATH=" + wire.ToolsGit, "GIT_TEMPLATE_DIR=", "GIT_TERMINAL_PROMPT=0",
		"GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL=" + os.DevNull,
	}
	for name, value := range r.set.env() {
		env = append(env, name+"="+value)
	}
	var (
		said []string
		exit <-chan syscall.WaitStatus
	)
	group, err := r.set.load.Enter(func(sys *syscall.SysProcAttr) (err error) {
		_, exit, err = spawn(argv, env, sys, func(line string) { said = append(said[max(len(said)-maxNamed, 0):], line) })
		return err
	})
	if err != nil {
		return err
	}
	defer group.Leave()
	if status := <-exit; status.Exited() && status.ExitStatus() == 0 {
		return nil
	}
	text := strings.Join(said, "; ")
	if strings.Contains(text, "could not read Username") {
		return errors.New("the repository doesn't exist, or needs a login, which a rule with basic_auth in proxy_config gives it")
	}
	return fmt.Errorf("git %s: %.600s", args[0], text)
}
