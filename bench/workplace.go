package bench

import (
	"bytes"
	"context"
	_ "embed"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	guest "github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/internal/nodeproc"
)

// loadScript makes the loads that a guest has no program for.
//
//go:embed guest/load.py
var loadScript []byte

const loadCommand = "python3 -S /load.py "

// workplace is a guest to work in: a sandbox, or a plain VM.
type workplace struct {
	// pid is its hypervisor's.
	pid int
	// try returns all the output of a command.
	try func(ctx context.Context, line string) (string, error)
	put func(ctx context.Context, path string, content io.Reader) error
}

func inSandbox(node *nodeproc.Node, sb warren.Sandbox) workplace {
	return workplace{
		pid: hypervisorOf(node, sb),
		try: func(ctx context.Context, line string) (string, error) {
			result, err := node.Admin.Run(ctx, sb.ID, client.Command{Line: line})
			return result.Stdout + result.Stderr, err
		},
		put: func(ctx context.Context, path string, content io.Reader) error {
			return node.Admin.Upload(ctx, sb.ID, path, content, client.UploadOptions{})
		},
	}
}

func inGuest(agent *guest.Client, pid int, run warren.RunConfig) workplace {
	return workplace{
		pid: pid,
		try: func(ctx context.Context, line string) (string, error) { return runLine(ctx, agent, run, line) },
		put: func(ctx context.Context, path string, content io.Reader) error {
			_, err := agent.Upload(ctx, path, 0, run, content)
			return err
		},
	}
}

// worked is what a command took.
type worked struct {
	took   time.Duration
	counts counts
	output string
}

// work runs a command that must succeed.
func (w workplace) work(ctx context.Context, line string) (worked, error) {
	const mark = "it worked\n"
	before, began := countsOf(w.pid), time.Now()
	output, err := w.try(ctx, "set -eo pipefail; "+line+"; echo it worked")
	took := time.Since(began)
	output, succeeded := strings.CutSuffix(output, mark)
	if err == nil && !succeeded {
		err = fmt.Errorf("%.100s printed %.2000s", line, output)
	}
	return worked{took, countsOf(w.pid).since(before), output}, err
}

func (w workplace) putLoad(ctx context.Context) error {
	return w.put(ctx, "/load.py", bytes.NewReader(loadScript))
}

// rate is the number that a load has printed.
func (w worked) rate() float64 {
	rate, _ := strconv.ParseFloat(strings.TrimSpace(w.output), 64)
	return rate
}

// rates adds the series of some loads, and returns their median rate.
func (m *Measure) rates(name, unit string, samples []worked) float64 {
	var (
		rates []float64
		all   []counts
	)
	for _, w := range samples {
		rates, all = append(rates, w.rate()), append(all, w.counts)
	}
	rate := m.values(name, unit, rates...)
	m.counted("Its hypervisor", all...)
	return rate
}

// pair is a default sandbox and a plain VM, which both have the load script.
type pair struct {
	sandbox, plain workplace
	vm             *bare
}

// withPair calls use with a new pair.
func withPair(ctx context.Context, r *rig, node *nodeproc.Node, k *kit, use func(pair) error) error {
	sb, err := node.Admin.CreateSandbox(ctx, client.SandboxSpec{IdleTTLSeconds: new(0)})
	if err != nil {
		return err
	}
	defer remove(ctx, node.Admin, sb)
	p := pair{sandbox: inSandbox(node, sb)}
	if p.vm, p.plain, err = k.bootPlain(ctx, r.Dir); err != nil {
		return fmt.Errorf("boot a plain VM: %w", err)
	}
	defer p.vm.end()
	for _, w := range []workplace{p.sandbox, p.plain} {
		if err := w.putLoad(ctx); err != nil {
			return err
		}
	}
	return use(p)
}

// withPlainKit is [withKit] for a measure that needs Cloud Hypervisor.
func withPlainKit(ctx context.Context, r *rig) (*nodeproc.Node, *kit, error) {
	if r.driverErr == nil && !r.usesKVM() {
		return nil, nil, errNeedsKVM
	}
	return withKit(ctx, r, client.SandboxSpec{})
}

const errNeedsKVM = skipped("it needs Cloud Hypervisor")
