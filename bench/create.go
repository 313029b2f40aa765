package bench

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/nodeproc"
)

const burst = 16

// command times a command in a sandbox.
func command(ctx context.Context, c *client.Client, sb warren.Sandbox) (time.Duration, error) {
	began := time.Now()
	_, err := firstCommand(ctx, c, sb)
	return time.Since(began), err
}

// firstCommand returns when the output came, once the command has ended.
func firstCommand(ctx context.Context, c *client.Client, sb warren.Sandbox) (time.Time, error) {
	var output timedOutput
	result, err := c.Run(ctx, sb.ID, client.Command{Line: firstLine, Stdout: &output})
	if err == nil && output.text != firstOutput {
		err = fmt.Errorf("the command gave %q and %+v", output.text, result)
	}
	return output.last, err
}

type timedOutput struct {
	text string
	last time.Time
}

func (o *timedOutput) Write(p []byte) (int, error) {
	o.text += string(p)
	o.last = time.Now()
	return len(p), nil
}

// created is a sandbox that has run one command.
type created struct {
	warren.Sandbox
	// ready, output and total run from the request to its answer, to the command's output, and to the command's end.
	ready, output, total time.Duration
}

func (c created) command() time.Duration { return c.total - c.ready }

func create(ctx context.Context, c *client.Client, spec client.SandboxSpec) (made created, err error) {
	began := time.Now()
	if made.Sandbox, err = c.CreateSandbox(ctx, spec); err != nil {
		return made, err
	}
	made.ready = time.Since(began)
	heard, err := firstCommand(ctx, c, made.Sandbox)
	made.output, made.total = heard.Sub(began), time.Since(began)
	return made, err
}

// creating returns what times a create to its first command, and deletes the sandbox.
func creating(ctx context.Context, c *client.Client, spec client.SandboxSpec, note func(created)) func() (time.Duration, error) {
	return func() (time.Duration, error) {
		made, err := create(ctx, c, spec)
		if err != nil {
			return 0, err
		}
		if note != nil {
			note(made)
		}
		defer settle()
		return made.total, c.DeleteSandbox(ctx, made.ID)
	}
}

// withKit returns the node, and the kit for a shape.
func withKit(ctx context.Context, r *rig, spec client.SandboxSpec) (*nodeproc.Node, *kit, error) {
	node, err := r.node(ctx)
	if err != nil {
		return nil, nil, err
	}
	like, err := node.Admin.CreateSandbox(ctx, spec)
	if err != nil {
		return nil, nil, err
	}
	k, err := newKit(ctx, r, node, like)
	return node, k, err
}

// restoreBare times that many hypervisors at once, from their start until their guests have answered, and counts what the first did.
func restoreBare(ctx context.Context, k *kit, n int) (time.Duration, counts, error) {
	defer settle()
	all := make([]*bare, n)
	for i := range all {
		b, err := k.prepare(ctx, filepath.Dir(k.dir))
		if err != nil {
			return 0, counts{}, err
		}
		defer b.end()
		all[i] = b
	}
	settle()
	var restores errgroup.Group
	began := time.Now()
	for _, b := range all {
		restores.Go(func() error { return k.restore(ctx, b) })
	}
	if err := restores.Wait(); err != nil {
		return 0, counts{}, err
	}
	took := time.Since(began)
	counted := countsOf(all[0].process.Process.Pid)
	counted.unanswered = all[0].unanswered
	return took, counted, nil
}

func measureCreate(ctx context.Context, r *rig, m *Measure) error {
	node, k, err := withKit(ctx, r, client.SandboxSpec{})
	if err != nil {
		return err
	}
	defer k.close()
	var (
		all                 []created
		outputs             []time.Duration
		own, ofNode, ofBare []counts
		private             []float64
	)
	whole := func() (time.Duration, error) {
		before := callsOf(node.PID())
		return creating(ctx, node.Admin, client.SandboxSpec{}, func(c created) {
			ofNode = append(ofNode, callsOf(node.PID()).since(before))
			pid := hypervisorOf(node, c.Sandbox)
			own = append(own, countsOf(pid))
			private = append(private, inMiB(readFields(fmt.Sprintf("/proc/%d/status", pid)).bytes("RssAnon")))
			all = append(all, c)
			outputs = append(outputs, c.output)
		})()
	}
	alone := func() (time.Duration, error) {
		took, counted, err := restoreBare(ctx, k, 1)
		ofBare = append(ofBare, counted)
		return took, err
	}
	times, err := inTurn(6*r.Rounds, whole, alone)
	boots := make([]time.Duration, r.Rounds)
	for i := 0; i < len(boots) && err == nil; i++ {
		boots[i], err = creating(ctx, node.Admin, client.SandboxSpec{ColdBoot: true}, nil)()
	}
	if err != nil {
		return err
	}
	output := m.times("Create to first output", outputs[1:]...)
	trace(node.Log(), all[1:]).show(m, "Its")
	faults := m.counted("Its hypervisor", own[1:]...)
	m.counted("Its node", ofNode[1:]...)
	memory := m.values("  Its machine's private memory", mib, private[1:]...)
	restore := m.times("The hypervisor alone, to its guest's answer", times[1]...)
	m.counted("The hypervisor alone", ofBare[1:]...)
	var unanswered []float64
	for _, c := range ofBare[1:] {
		unanswered = append(unanswered, float64(c.unanswered))
	}
	m.values("  The hypervisor alone: tries that timed out", count, unanswered...)
	m.atMost("A create against the hypervisor alone", output/restore, 2, ratio)
	ended := m.times("Create to the first command's end", times[0]...)
	m.atLeast("A cold boot against a create", m.times("Cold boot to the first command's end", boots...)/ended, 5, ratio)
	if !r.usesKVM() {
		return nil
	}
	if faults == 0 {
		return errNoCounts
	}
	if slices.Contains(private, 0) {
		return errNoMemory
	}
	m.atMost("KVM's faults for a create", faults, 1800, count)
	m.atMost("A new machine's private memory", memory, 4, mib)
	return nil
}

var phasesLogged = regexp.MustCompile(`msg="the sandbox is ready" sandbox=(\S+) (.*)`)

// phases has the times that each took, in their order.
type phases struct {
	names []string
	times map[string][]time.Duration
}

func (p *phases) add(name string, took time.Duration) {
	if p.times == nil {
		p.times = map[string][]time.Duration{}
	}
	if p.times[name] == nil {
		p.names = append(p.names, name)
	}
	p.times[name] = append(p.times[name], took)
}

func (p phases) show(m *Measure, of string) {
	for _, name := range p.names {
		m.times("  "+of+" phase: "+name, p.times[name]...)
	}
}

// trace returns the phases of creates, as the node logged them.
func trace(log string, all []created) (p phases) {
	logged := map[string]string{}
	for _, line := range phasesLogged.FindAllStringSubmatch(log, -1) {
		logged[line[1]] = line[2]
	}
	for _, c := range all {
		rest := c.ready
		for field := range strings.FieldsSeq(logged[c.ID]) {
			name, text, _ := strings.Cut(field, "=")
			took, _ := time.ParseDuration(text)
			p.add(name, took)
			rest -= took
		}
		p.add("http", rest)
		p.add("command", c.output-c.ready)
	}
	return p
}

func measureBurst(ctx context.Context, r *rig, m *Measure) error {
	node, k, err := withKit(ctx, r, client.SandboxSpec{})
	if err != nil {
		return err
	}
	defer k.close()
	creates := func() (time.Duration, error) {
		var all errgroup.Group
		began := time.Now()
		for range burst {
			all.Go(func() error {
				_, err := create(ctx, node.Admin, client.SandboxSpec{})
				return err
			})
		}
		err := all.Wait()
		took := time.Since(began)
		defer settle()
		return took, errors.Join(err, r.clear())
	}
	restores := func() (time.Duration, error) {
		took, _, err := restoreBare(ctx, k, burst)
		return took, err
	}
	times, err := inTurn(r.Rounds, creates, restores)
	if err != nil {
		return err
	}
	own := m.times("16 creates at once", times[0]...)
	alone := m.times("16 hypervisors alone at once", times[1]...)
	m.atMost("16 creates against 16 hypervisors alone", own/alone, 2, ratio)
	return nil
}

func measureWarm(ctx context.Context, r *rig, m *Measure) error {
	const name, pool = "warm", 2
	node, err := r.node(ctx)
	if err != nil {
		return err
	}
	c := node.Admin
	running, err := c.CreateSandbox(ctx, client.SandboxSpec{})
	if err != nil {
		return err
	}
	if _, err := c.ApplyBlueprint(ctx, warren.BlueprintSpec{Name: name, Pool: pool}, client.ApplyOptions{}); err != nil {
		return err
	}
	defer func() { _ = c.DeleteBlueprint(context.WithoutCancel(ctx), name) }()
	onceFull := func(take func() (time.Duration, error)) func() (time.Duration, error) {
		return func() (time.Duration, error) {
			for deadline := time.Now().Add(10 * time.Minute); time.Now().Before(deadline); {
				b, err := c.Blueprint(ctx, name)
				settle()
				if err != nil {
					return 0, err
				}
				if b.Warm == pool {
					return take()
				}
			}
			return 0, errors.New("the pool doesn't fill")
		}
	}
	var firsts []time.Duration
	createWarm := creating(ctx, c, client.SandboxSpec{Snapshot: name}, func(c created) { firsts = append(firsts, c.command()) })
	runCommand := func() (time.Duration, error) { return command(ctx, c, running) }
	times, err := inTurn(4*r.Rounds, onceFull(createWarm), onceFull(runCommand))
	if err != nil {
		return err
	}
	warm := m.times("Create from a warm pool to first command", times[0]...)
	m.times("  Of which the command", firsts[1:]...)
	oneCommand := m.times("One command on a running sandbox", times[1]...)
	m.atMost("A warm create against one command", warm/oneCommand, 2, ratio)
	return nil
}
