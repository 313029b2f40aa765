// Package clone keeps the clones of a guest from drawing the same random numbers. To a
// process, a clone is a fork that it isn't told of, so this package leaves the signs of a
// fork that generators look for, and runs the hooks of the programs that look for none.
package clone

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"
	"time"
)

const (
	// maxNudges bounds the tries to freeze a process at a moment when it is using none of its wiped pages.
	maxNudges = 8
	nudgeTime = 2 * time.Millisecond
)

// Workload is the processes that a capture holds.
type Workload interface {
	Freeze() error
	Thaw() error
	Processes() []int
}

// Plan is what is left to do in each clone of a frozen workload. The zero value does nothing.
type Plan struct {
	wipes []wipe
	// HasProcesses is false in a template.
	HasProcesses bool
}

// wipe is the pages that a process has marked with MADV_WIPEONFORK, and used.
type wipe struct {
	pid   int
	spans []span
}

// Prepare readies a frozen workload to be cloned, and leaves it frozen. The search through
// its memory is made once, here, so that a clone has little to do.
func Prepare(load Workload) (Plan, error) {
	processes, err := settle(load)
	if err != nil {
		return Plan{}, err
	}
	plan := Plan{HasProcesses: len(processes) > 0}
	var scanner scanner
	for _, p := range processes {
		spans, err := p.wipedSpans()
		if err == nil {
			err = scanner.expireGenerators(p)
		}
		if err != nil && !gone(err) {
			return Plan{}, fmt.Errorf("process %d: %w", p.pid, err)
		}
		if len(spans) > 0 {
			plan.wipes = append(plan.wipes, wipe{p.pid, spans})
		}
	}
	return plan, nil
}

// settle lets the workload run for a moment while one of its threads may be in the middle of
// using a page that will be wiped. A real fork has no such thread, since it copies only its caller.
func settle(load Workload) ([]process, error) {
	processes, err := inspectAll(load.Processes())
	if err != nil || !slices.ContainsFunc(processes, process.mayBeMidUse) {
		return processes, err
	}
	for range maxNudges {
		if err := load.Thaw(); err != nil {
			return nil, err
		}
		time.Sleep(nudgeTime)
		if err := load.Freeze(); err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(processes, process.mayBeMidUse) {
			break
		}
	}
	return inspectAll(load.Processes())
}

// Wipe zeroes the pages that a fork would. The workload must have stayed frozen since [Prepare].
func (p Plan) Wipe() error {
	for _, w := range p.wipes {
		if err := zero(w.pid, w.spans); err != nil && !gone(err) {
			return fmt.Errorf("wipe the MADV_WIPEONFORK pages of process %d: %w", w.pid, err)
		}
	}
	return nil
}

// gone reports whether err comes of a process that has ended, as a frozen one can when it is killed.
func gone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ESRCH)
}
