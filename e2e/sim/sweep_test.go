package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

// operation is one whose fault points are swept. Its sandbox begins as running on the first host, with all its files written.
type operation struct {
	spec client.SandboxSpec
	// prepare and finish, which may be nil, run with no trap set.
	prepare, finish func(s *simulation, via *host, sb *sandbox)
	run             func(s *simulation, via *host, sb *sandbox) error
}

var swept = map[string]operation{
	"create": {run: func(_ *simulation, via *host, _ *sandbox) error {
		_, err := via.create(client.SandboxSpec{Node: "a"}, snapshot{})
		return err
	}},
	"pause": {run: func(_ *simulation, via *host, sb *sandbox) error { return via.pause(sb) }},
	"resume": {
		prepare: func(s *simulation, via *host, sb *sandbox) { s.must(via.pause(sb)) },
		run:     func(_ *simulation, via *host, sb *sandbox) error { return via.startSandbox(sb) },
	},
	"stop": {run: func(_ *simulation, via *host, sb *sandbox) error { return via.shutDown(sb) }},
	"fork": {run: func(_ *simulation, via *host, sb *sandbox) error {
		_, err := via.fork(sb, 1)
		return err
	}},
	"move": {run: func(_ *simulation, via *host, sb *sandbox) error { return via.move(sb, "c") }},
	"restore": {
		prepare: func(s *simulation, via *host, sb *sandbox) {
			_, err := via.capture(sb, true)
			s.must(err)
			s.fill(sb)
		},
		run: func(s *simulation, via *host, sb *sandbox) error {
			var latest snapshot
			s.model.locked(func() { latest = s.model.snapshots[len(s.model.snapshots)-1] })
			return via.restore(sb, latest, false)
		},
	},
	"drain": {
		run: func(s *simulation, via *host, _ *sandbox) error {
			s.eventually("the drain is accepted", func() error { return via.api.DrainNode(s.t.Context(), "a") })
			s.awaitDrained(s.host("a"))
			return nil
		},
		finish: func(s *simulation, via *host, _ *sandbox) {
			s.eventually("the node is uncordoned", func() error { return via.api.UncordonNode(s.t.Context(), "a") })
		},
	},
	"failover": {
		spec: client.SandboxSpec{FailoverCheckpointSeconds: 5},
		prepare: func(s *simulation, _ *host, sb *sandbox) {
			written := time.Now()
			s.await(sb, "a checkpoint has the writes", func(shown warren.Sandbox) bool { return shown.CheckpointAt.After(written) })
			s.must(s.strike(hostCrash, place{host: s.host("a")}, 20*time.Second))
		},
		run: func(s *simulation, _ *host, sb *sandbox) error {
			s.await(sb, "it has been dealt with", func(shown warren.Sandbox) bool {
				return shown.Status != warren.SandboxUnreachable && shown.Status != warren.SandboxProvisioning &&
					(shown.Node != "a" || shown.Status != warren.SandboxReady)
			})
			return nil
		},
	},
}

// TestAFaultAtEachPointLosesNothing repeats each operation with the fault one point later, until it passes no more points.
func TestAFaultAtEachPointLosesNothing(t *testing.T) {
	for name, op := range swept {
		for _, f := range []fault{nodeCrash, failure} {
			t.Run(name+"/"+f.name, func(t *testing.T) {
				simulate(t, func(s *simulation) { s.sweep(f, op) })
			})
		}
	}
}

func (s *simulation) sweep(f fault, op operation) {
	via := s.hosts[1]
	for skip := 0; ; skip++ {
		sb := s.filled(op.spec)
		if op.prepare != nil {
			op.prepare(s, via, sb)
		}
		s.arm(f, skip, 100*time.Millisecond)
		err := op.run(s, via, sb)
		sprung := s.disarm()
		if op.finish != nil {
			op.finish(s, via, sb)
		}
		s.settle()
		for _, sb := range s.model.all() {
			s.verify(sb)
			s.must(via.delete(sb))
		}
		if sprung {
			continue
		}
		s.must(err)
		if skip < 2 {
			s.must(fmt.Errorf("the operation passed only %d fault points", skip))
		}
		return
	}
}
