package command

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/agent/internal/workload"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/testenv"
)

type noCgroups struct{}

func (noCgroups) Enter(start func(*syscall.SysProcAttr) error) (workload.Group, error) {
	return noCgroups{}, start(&syscall.SysProcAttr{})
}

func (noCgroups) MaxCommands() int  { return 3 }
func (noCgroups) OutOfMemory() bool { return false }
func (noCgroups) Leave()            {}
func (noCgroups) Kill()             {}

// alone reports whether the test has a process to itself, as a table needs, since it reaps
// every child. If it doesn't, it runs the test in one.
func alone(t *testing.T) bool {
	if os.Getenv("ALONE") != "" {
		return true
	}
	cmd := exec.Command(os.Args[0], "-test.run", "^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), "ALONE=1")
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return false
}

func TestACommandPastTheBoundIsRefusedUntilOneIsKilled(t *testing.T) {
	if !alone(t) {
		return
	}
	table := NewTable(noCgroups{}, 1<<20)
	start := func(id string) (*Follower, error) {
		return table.Start(wire.Exec{
			ID: id, Command: "printf half >&2; exec sleep 100", Run: warren.RunConfig{User: fmt.Sprintf("%d:%d", os.Getuid(), os.Getgid())},
		})
	}
	for _, id := range []string{"a", "b", "c"} {
		f, err := start(id)
		testenv.Must(t, err)
		defer f.Kill()
	}
	_, err := start("d")
	testenv.Fails(t, err, nil, "running 3 commands")

	f, err := start("a")
	testenv.Must(t, err)
	var chunk Chunk
	for !chunk.Exited {
		chunk, err = f.Next(chunk.Data)
		testenv.Must(t, err)
		if string(chunk.Data) == "half" {
			f.Kill()
		} else if !chunk.Exited {
			testenv.Equal(t, "stderr", string(chunk.Data), "half\nwarren: the command was killed at a client's request\n")
		}
	}
	testenv.Equal(t, "the exit", chunk, Chunk{Exited: true, Code: 137, Signal: 9, Cause: warren.ExitKilled})
	f, err = start("d")
	testenv.Must(t, err)
	f.Kill()
}

func TestOldOutputMakesWayForNewAndIsNeverRunAgain(t *testing.T) {
	if !alone(t) {
		return
	}
	const budget, size = 1 << 20, 200_000
	table := NewTable(noCgroups{}, budget)
	run := func(id int) (int, error) {
		f, err := table.Start(wire.Exec{
			ID: fmt.Sprint(id), Command: fmt.Sprint("head -c ", size, " /dev/zero"), TTL: wire.Never,
			Run: warren.RunConfig{User: fmt.Sprintf("%d:%d", os.Getuid(), os.Getgid())},
		})
		if err != nil {
			return 0, err
		}
		defer f.Close()
		for total := 0; ; {
			chunk, err := f.Next(nil)
			if total += len(chunk.Data); err != nil || chunk.Exited {
				return total, err
			}
		}
	}
	for _, id := range []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9} {
		total, err := run(id)
		testenv.Must(t, err)
		testenv.Equal(t, "bytes", total, size)
	}
	_, err := run(0)
	if refusal, ok := errors.AsType[*wire.Error](err); !ok || refusal.Code != wire.CodeCommandExpired {
		t.Errorf("the first command again: %v", err)
	}
	if table.room < 0 || len(table.commands) > budget/size {
		t.Errorf("it keeps %d commands, with %d bytes to spare", len(table.commands), table.room)
	}
}
