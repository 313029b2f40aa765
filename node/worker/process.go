package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// process is one worker, as the node sees it.
type process struct {
	cmd    *exec.Cmd
	in     io.Writer
	out    io.Reader
	stderr head
	// end kills it, and says how it ended.
	end func() error
	// idle ends it if it isn't used again.
	idle *time.Timer
}

// head keeps the start of what is written.
type head struct{ text []byte }

func (h *head) Write(p []byte) (int, error) {
	h.text = append(h.text, p[:min(len(p), 512-len(h.text))]...)
	return len(p), nil
}

func start(ctx context.Context, cfg Config) (_ *process, err error) {
	p := &process{cmd: &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{name, cfg.Engine, cfg.Dir}, Env: []string{"GOMAXPROCS=2", "GOMEMLIMIT=1GiB"},
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true, Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWIPC},
	}}
	p.cmd.Stderr = &p.stderr
	if p.in, err = p.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	if p.out, err = p.cmd.StdoutPipe(); err != nil {
		return nil, err
	}
	if err := p.cmd.Start(); err != nil {
		return nil, err
	}
	// The node comes before its scripts.
	_ = unix.Setpriority(unix.PRIO_PGRP, p.cmd.Process.Pid, 5)
	p.end = sync.OnceValue(func() error {
		_ = p.cmd.Process.Kill()
		err := p.cmd.Wait()
		said, _, _ := strings.Cut(string(p.stderr.text), "\n")
		return fmt.Errorf("%w %s", err, said)
	})
	ready, err := p.exchange(ctx, nil, nil, io.Discard)
	if err == nil && ready.Refusal != "" {
		_ = p.end()
		err = fmt.Errorf("%s", ready.Refusal)
	}
	return p, err
}

// exchange sends a step, unless that is nil, and returns the reply. On error the process has ended.
func (p *process) exchange(ctx context.Context, step *Step, state *io.SectionReader, next io.Writer) (r reply, err error) {
	stopKill := context.AfterFunc(ctx, func() { _ = p.end() })
	if step != nil {
		err = send(p.in, step, state)
	}
	if err == nil {
		err = receive(p.out, &r, next)
	}
	if !stopKill() {
		_ = p.end()
		return r, context.Cause(ctx)
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok && filepath.IsAbs(failed.Path) {
		// It is a state's file, and no pipe, that is at fault.
		_ = p.end()
		return r, err
	}
	if err != nil {
		exit := p.end()
		return r, fmt.Errorf("%w: %w", ErrCrashed, exit)
	}
	return r, nil
}
