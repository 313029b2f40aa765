package bench

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/nodeproc"
)

const burst = 16

// command times a command in a sandbox.
func command(ctx context.Context, c *client.Client, sb warren.Sandbox) (time.Duration, error) {
	began := time.Now()
	result, err := c.Run(ctx, sb.ID, client.Command{Line: firstLine})
	if err == nil && result.Stdout != firstOutput {
		err = fmt.Errorf("the command gave %+v", result)
	}
	return time.Since(began), err
}

// created is a sandbox that has run one command.
type created struct {
	warren.Sandbox
	total, command time.Duration
}

func create(ctx context.Context, c *client.Client, spec client.SandboxSpec) (made created, err error) {
	began := time.Now()
	made.Sandbox, err = c.CreateSandbox(ctx, spec)
	if err == nil {
		made.command, err = command(ctx, c, made.Sandbox)
	}
	made.total = time.Since(began)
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

// withFloor returns the node, and the floor for a shape.
func withFloor(ctx context.Context, r *rig, spec client.SandboxSpec) (*nodeproc.Node, *floor, error) {
	node, err := r.node(ctx)
	if err != nil {
		return nil, nil, err
	}
	like, err := node.Admin.CreateSandbox(ctx, spec)
	if err != nil {
		return nil, nil, err
	}
	defer remove(ctx, node.Admin, like)
	f, err := newFloor(ctx, r, node, like)
	return node, f, err
}

func measureCreate(ctx context.Context, r *rig, m *Measure) error {
	node, f, err := withFloor(ctx, r, client.SandboxSpec{})
	if err != nil {
		return err
	}
	defer f.close()
	var all []created
	times, err := inTurn(6*r.Rounds, creating(ctx, node.Admin, client.SandboxSpec{}, func(c created) { all = append(all, c) }),
		func() (time.Duration, error) { return f.restore(ctx, 1) })
	boots := make([]time.Duration, r.Rounds)
	for i := 0; i < len(boots) && err == nil; i++ {
		boots[i], err = creating(ctx, node.Admin, client.SandboxSpec{ColdBoot: true}, nil)()
	}
	if err != nil {
		return err
	}
	create := m.times("Create to first command", times[0]...)
	trace(node.Log(), all[1:]).show(m, "Its")
	floor := m.times("The floor", times[1]...)
	m.atMost("A create against the floor", create/floor, 1.2, ratio)
	for name, all := range f.phases.times {
		f.phases.times[name] = all[1:]
	}
	f.phases.show(m, "The floor's")
	boot := m.times("Cold boot to first command", boots...)
	m.atLeast("A cold boot against a create", boot/create, 5, ratio)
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
		rest := c.total - c.command
		for field := range strings.FieldsSeq(logged[c.ID]) {
			name, text, _ := strings.Cut(field, "=")
			took, _ := time.ParseDuration(text)
			p.add(name, took)
			rest -= took
		}
		p.add("http", rest)
		p.add("command", c.command)
	}
	return p
}

func measureBurst(ctx context.Context, r *rig, m *Measure) error {
	node, f, err := withFloor(ctx, r, client.SandboxSpec{})
	if err != nil {
		return err
	}
	defer f.close()
	creates := func() (time.Duration, error) {
		var all sync.WaitGroup
		errs := make([]error, burst)
		began := time.Now()
		for i := range errs {
			all.Go(func() { _, errs[i] = create(ctx, node.Admin, client.SandboxSpec{}) })
		}
		all.Wait()
		took := time.Since(began)
		defer settle()
		errs = append(errs, r.clear())
		return took, errors.Join(errs...)
	}
	times, err := inTurn(r.Rounds, creates, func() (time.Duration, error) { return f.restore(ctx, burst) })
	if err != nil {
		return err
	}
	own := m.times("16 creates at once", times[0]...)
	floors := m.times("16 floors at once", times[1]...)
	m.atMost("16 creates against 16 floors", own/floors, 1.3, ratio)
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
	createWarm := creating(ctx, c, client.SandboxSpec{Snapshot: name}, func(c created) { firsts = append(firsts, c.command) })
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
