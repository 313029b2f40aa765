// Package bench measures Warren on the machine that it runs on. Each target is a ratio within one run,
// or a bound on memory, so it means the same on any machine. docs/performance.md has the method.
//
// It is implementation, and no part of Warren's Go API.
package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
)

// Config says what to measure, and with what.
type Config struct {
	// Bin holds warren, warren-guest and warren-bench. Dir is where a directory is made for the run.
	Bin, AssetsDir, Dir string
	VMM                 string
	// Only names measures. Empty means all.
	Only []string
	// Rounds scales the number of samples.
	Rounds int
	// Idle is how many sandboxes stand by, in the measure of that name.
	Idle int
	// Images is how many the node pulls, in the measure called thousand.
	Images   int
	FileSize int64
	// Python is one that has quickjs-rs.
	Python  string
	Version string
	// Began is called with the description of the machine, and Took with each measure as it ends.
	Began func(Report)
	Took  func(Measure)
}

type measure struct {
	name string
	take func(context.Context, *rig, *Measure) error
}

var measures = []measure{
	{"create", measureCreate}, {"stock", measureStock}, {"e2b", measureE2B},
	{"warm", measureWarm}, {"burst", measureBurst}, {"idle", measureIdle},
	{"kernel", measureKernel}, {"root", measureRootDevice}, {"reclaim", measureReclaim},
	{"fill", measureFill}, {"job", measureJob}, {"disk", measureDisk}, {"transfer", measureTransfer}, {"download", measureDownload},
	{"sharing", measureSharing}, {"ext4", measureForksOnExt4}, {"capture", measureCapture}, {"volume", measureVolumes},
	{"service", measureService}, {"inject", measureInjection}, {"pass", measurePassThrough},
	{"image", measureImage}, {"relatives", measureRelatives}, {"thousand", measureThousand},
	{"pages", measureRelativesMemory}, {"reading", measureReading}, {"build", measureBuild},
	{"interpreter", measureInterpreter}, {"election", measureElection}, {"scale", measureScale},
}

// Names lists the measures, in the order in which they are taken.
func Names() (names []string) {
	for _, m := range measures {
		names = append(names, m.name)
	}
	return names
}

// skipped is the error of a measure that this machine lacks something for.
type skipped string

func (s skipped) Error() string { return string(s) }

// Run takes the measures. One that fails is in the report, and doesn't stop the rest.
func Run(ctx context.Context, cfg Config) (report Report, err error) {
	for _, name := range cfg.Only {
		if !slices.Contains(Names(), name) {
			return report, warren.Invalidf("only", "there is no measure %q; there are %s", name, strings.Join(Names(), ", "))
		}
	}
	r := &rig{Config: cfg}
	if r.Dir, err = os.MkdirTemp(cfg.Dir, "warren-bench-"); err != nil {
		return report, fmt.Errorf("--dir: %w", err)
	}
	defer func() {
		closeErr := r.close()
		removeErr := os.RemoveAll(r.Dir)
		err = errors.Join(err, closeErr, removeErr)
	}()
	report = Report{Format: formatVersion, Version: cfg.Version, Hardware: describeHardware(), Measures: []Measure{}}
	r.driverErr = r.openDriver(ctx)
	if r.driverErr == nil {
		report.Driver = r.driver.Traits().Name + " " + r.driver.Traits().Version
		report.GuestKernel = r.kernel
		report.Storage = describeStorage(r.Dir)
	}
	cfg.Began(report)
	for _, each := range measures {
		if len(cfg.Only) > 0 && !slices.Contains(cfg.Only, each.name) {
			continue
		}
		m := Measure{Name: each.name, Series: []Series{}, Targets: []Target{}}
		takeErr := each.take(ctx, r, &m)
		clearErr := r.clear()
		err := errors.Join(takeErr, clearErr)
		why, wasSkipped := errors.AsType[skipped](err)
		switch {
		case wasSkipped:
			m.Skipped = string(why)
		case ctx.Err() != nil:
			return report, context.Cause(ctx)
		case err != nil:
			m.Error = err.Error()
		}
		report.Measures = append(report.Measures, m)
		cfg.Took(m)
	}
	return report, nil
}
