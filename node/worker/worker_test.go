package worker

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/interp"
)

func TestMain(m *testing.M) {
	Serve()
	os.Exit(m.Run())
}

func newPool(t *testing.T, size int, grace, linger time.Duration) (*Pool, func(code string, limit time.Duration) Step) {
	testenv.Root(t)
	p := New(Config{Engine: testenv.Engine(t), Dir: t.TempDir(), Size: size, Grace: grace, Linger: linger})
	t.Cleanup(p.Close)
	step := Step{Key: []byte("a key of sixteen bytes"), Limits: interp.Limits{Time: time.Minute}}
	_, err := p.take(t, "ann", step)
	testenv.Must(t, err)
	return p, func(code string, limit time.Duration) Step {
		step := step
		step.Code, step.Limits.Time = &code, limit
		return step
	}
}

// take starts from a new interpreter.
func (p *Pool) take(t *testing.T, user string, step Step) (Outcome, error) {
	next, err := os.CreateTemp(p.cfg.Dir, "")
	if err != nil {
		return Outcome{}, err
	}
	defer next.Close()
	return p.Take(t.Context(), user, step, nil, next)
}

func (p *Pool) idlePIDs() (pids []int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.idle {
		pids = append(pids, w.cmd.Process.Pid)
	}
	return pids
}

func (p *Pool) gives(t *testing.T, user string, step Step, want string) {
	t.Helper()
	o, err := p.take(t, user, step)
	testenv.Must(t, err)
	testenv.Equal(t, "the result", string(o.Evaluation.Result), want)
}

func gone(pid int) bool { return errors.Is(unix.Kill(pid, 0), unix.ESRCH) }

func TestEveryThreadOfAWorkerIsConfined(t *testing.T) {
	p, eval := newPool(t, 2, time.Minute, time.Hour)
	p.gives(t, "ann", eval(`new Uint8Array(5e7).fill(1).length`, time.Minute), `50000000`)
	proc := fmt.Sprint("/proc/", p.idlePIDs()[0])
	threads, _ := filepath.Glob(proc + "/task/*")
	testenv.Equal(t, "it has threads", len(threads) > 1, true)
	for _, thread := range threads {
		status, err := os.ReadFile(thread + "/status")
		testenv.Must(t, err)
		testenv.Contains(t, string(status), "Uid:"+strings.Repeat(fmt.Sprint("\t", uid), 4), "Gid:"+strings.Repeat(fmt.Sprint("\t", uid), 4),
			"CapPrm:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2")
	}
	for _, kind := range []string{"net", "pid", "ipc"} {
		theirs, _ := os.Readlink(proc + "/ns/" + kind)
		ours, _ := os.Readlink("/proc/self/ns/" + kind)
		testenv.Equal(t, "it has its own "+kind, theirs != "" && theirs != ours, true)
	}
	files, err := os.ReadDir(proc + "/root")
	testenv.Must(t, err)
	testenv.Equal(t, "files", len(files), 0)
	descriptors, _ := filepath.Glob(proc + "/fd/*")
	for _, fd := range descriptors {
		if target, _ := os.Readlink(fd); !strings.HasPrefix(target, "pipe:") && !strings.HasPrefix(target, "anon_inode:") {
			t.Errorf("it has %s open", target)
		}
	}
}

func TestAWorkerServesOneUserAndIsReplacedWhenItDiesOrHangs(t *testing.T) {
	p, eval := newPool(t, 4, time.Second, time.Hour)
	first := p.idlePIDs()[0]
	p.gives(t, "bob", eval(`1`, time.Minute), `1`)
	p.gives(t, "ann", eval(`2`, time.Minute), `2`)
	testenv.Equal(t, "the worker that was last used, of two", p.idlePIDs()[1:], []int{first})

	testenv.Must(t, unix.Kill(first, unix.SIGKILL))
	p.gives(t, "ann", eval(`3`, time.Minute), `3`)

	hung := p.idlePIDs()[1]
	testenv.Must(t, unix.Kill(hung, unix.SIGSTOP))
	_, err := p.take(t, "ann", eval(`4`, time.Millisecond))
	testenv.Fails(t, err, ErrKilled)
	testenv.Equal(t, "it is gone", gone(hung), true)
	p.gives(t, "ann", eval(`5`, time.Minute), `5`)
}

func TestOneUserCannotTakeEveryWorker(t *testing.T) {
	p, eval := newPool(t, 2, time.Minute, time.Hour)
	ended := make(chan error, 3)
	t.Cleanup(func() {
		for range cap(ended) {
			testenv.Fails(t, <-ended, nil, "canceled")
		}
	})
	for range cap(ended) {
		go func() {
			_, err := p.take(t, "ann", eval(`for (;;);`, time.Hour))
			ended <- err
		}()
	}
	testenv.Eventually(t, "a script spins", func() bool { return len(p.idlePIDs()) == 0 })
	p.gives(t, "bob", eval(`1`, time.Minute), `1`)
}

func TestIdleWorkersEndAndADamagedCacheIsDropped(t *testing.T) {
	p, eval := newPool(t, 2, time.Minute, time.Second)
	pids := p.idlePIDs()
	testenv.Eventually(t, "no worker is left", func() bool { return len(p.idlePIDs()) == 0 && (len(pids) == 0 || gone(pids[0])) })
	cached, _ := filepath.Glob(filepath.Join(p.cfg.Dir, cacheDir, "*", "*"))
	testenv.Equal(t, "files in the cache", len(cached), 1)
	testenv.Must(t, os.Truncate(cached[0], 1000))
	p.gives(t, "ann", eval(`1`, time.Minute), `1`)

	_, err := p.take(t, "ann", Step{Key: make([]byte, 16), Tools: []warren.Tool{{Name: "a b"}}})
	testenv.Fails(t, err, warren.ErrInvalid, "can't name a tool")
	p.cfg.Engine += ".missing"
	testenv.Fails(t, p.Ready(), warren.ErrUnsupported, "warren setup")
}
