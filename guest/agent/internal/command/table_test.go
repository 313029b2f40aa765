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

func (noCgroups) OutOfMemory() bool { return false }
func (noCgroups) Leave()            {}

func TestOldOutputMakesWayForNewAndIsNeverRunAgain(t *testing.T) {
	// A table reaps every child of its process, so it gets a process to itself.
	if os.Getenv("ALONE") == "" {
		alone := exec.Command(os.Args[0], "-test.run", "^"+t.Name()+"$")
		alone.Env = append(os.Environ(), "ALONE=1")
		if output, err := alone.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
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
