package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/nodeproc"
)

// measureElection kills the leader of three nodes while they create, and times the next create.
func measureElection(ctx context.Context, r *rig, m *Measure) (err error) {
	var nodes []*nodeproc.Node
	defer func() {
		// The first deletes every sandbox, and the others then can't look without a quorum.
		for i, n := range nodes {
			if i == 0 {
				err = errors.Join(err, n.Close())
			} else if !n.Exited() {
				n.Signal(syscall.SIGTERM)
			}
		}
	}()
	for i := range 3 {
		name := fmt.Sprint("node-", i)
		n, err := r.newNode(name,
			"--name", name, "--cluster-listen", "127.0.0.1:0", "--default-memory", "256MiB", "--default-disk", "256MiB")
		if err != nil {
			return err
		}
		if i > 0 {
			token, err := nodes[0].Admin.CreateJoinToken(ctx, 0)
			if err != nil {
				return err
			}
			n.Args = append(n.Args, "--join", token.Token)
		}
		nodes = append(nodes, n)
		if err := n.Start(ctx); err != nil {
			return err
		}
	}
	var outages []time.Duration
	for range r.Rounds {
		leader, err := awaitVoters(ctx, nodes)
		if err != nil {
			return err
		}
		outage, err := killAndCreate(ctx, nodes[leader], nodes[(leader+1)%3].Admin)
		if err != nil {
			return err
		}
		outages = append(outages, outage)
	}
	_, err = awaitVoters(ctx, nodes)
	m.times("From the leader's death to a ready sandbox", outages...)
	m.atMost("The longest of those", slices.Max(outages).Seconds(), 5, "s")
	return err
}

// awaitVoters returns the leader's place once all are ready and vote.
func awaitVoters(ctx context.Context, nodes []*nodeproc.Node) (leader int, err error) {
	for _, n := range nodes {
		for settled := false; !settled; {
			all, err := n.Admin.Nodes(ctx)
			if err != nil {
				return 0, err
			}
			leader = slices.IndexFunc(all, func(n warren.Node) bool { return n.Leader })
			waiting := slices.ContainsFunc(all, func(n warren.Node) bool { return !n.Voter || n.Status != warren.NodeReady })
			settled = leader >= 0 && !waiting
			time.Sleep(100 * time.Millisecond)
		}
	}
	return leader, nil
}

func killAndCreate(ctx context.Context, leader *nodeproc.Node, c *client.Client) (outage time.Duration, err error) {
	var burst sync.WaitGroup
	defer burst.Wait()
	for range 3 {
		burst.Go(func() { _, _ = c.CreateSandbox(ctx, client.SandboxSpec{}) })
	}
	time.Sleep(100 * time.Millisecond)
	leader.Signal(syscall.SIGKILL)
	killed := time.Now()
	err = warren.ErrUnavailable
	for errors.Is(err, warren.ErrUnavailable) && time.Since(killed) < time.Minute {
		_, err = c.CreateSandbox(ctx, client.SandboxSpec{})
	}
	outage = time.Since(killed)
	startErr := leader.Start(ctx)
	return outage, errors.Join(err, startErr)
}
