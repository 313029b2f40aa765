package sim

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/node/machine/machinetest"
)

// filled creates a sandbox on the first host, and writes all its files.
func (s *simulation) filled(spec client.SandboxSpec) *sandbox {
	spec.Node = s.hosts[0].name
	sb, err := s.hosts[1].create(spec, snapshot{})
	s.must(err)
	s.fill(sb)
	return sb
}

func (s *simulation) fill(sb *sandbox) {
	for _, path := range files {
		s.must(s.hosts[1].write(sb, path))
	}
}

// await waits until the API shows a sandbox as wanted.
func (s *simulation) await(sb *sandbox, claim string, wanted func(warren.Sandbox) bool) (shown warren.Sandbox) {
	s.eventually(claim, func() (err error) {
		shown, err = s.describe(sb)
		if err == nil && !wanted(shown) {
			return fmt.Errorf("it is %s on node %s (paused: %t): %s", shown.Status, shown.Node, shown.Paused, shown.StatusMessage)
		}
		return err
	})
	return shown
}

func (s *simulation) awaitDrained(h *host) {
	s.eventually("the node is drained", func() error {
		n, err := h.current.Node(s.t.Context(), h.name)
		if err == nil && n.Status != warren.NodeDrained {
			return fmt.Errorf("it is %s: %s", n.Status, n.StatusMessage)
		}
		return err
	})
}

func readyOn(h *host) func(warren.Sandbox) bool {
	return func(sb warren.Sandbox) bool { return sb.Status == warren.SandboxReady && sb.Node == h.name }
}

func readyAwayFrom(h *host) func(warren.Sandbox) bool {
	return func(sb warren.Sandbox) bool { return sb.Status == warren.SandboxReady && sb.Node != h.name }
}

// expect fails unless the model is sure that the sandbox holds exactly that, and it does.
func (s *simulation) expect(sb *sandbox, want contents) {
	for _, path := range files {
		s.must(s.hosts[1].read(sb, path))
	}
	if got := s.contentsOf(sb); fmt.Sprint(got) != fmt.Sprint(want) {
		s.must(fmt.Errorf("sandbox %s holds %q, and should hold %q", sb, got, want))
	}
}

func TestARunningSandboxMovesWithItsMemory(t *testing.T) {
	simulate(t, func(s *simulation) {
		sb := s.filled(client.SandboxSpec{})
		before := s.contentsOf(sb)
		s.must(s.hosts[1].move(sb, "c"))
		s.await(sb, "it runs on c", readyOn(s.host("c")))
		s.expect(sb, before)
	})
}

func TestASandboxFailsOverToItsCheckpoint(t *testing.T) {
	for _, f := range []fault{hostCrash, nodeCrash, isolation} {
		t.Run(f.name, func(t *testing.T) {
			simulate(t, func(s *simulation) {
				owner := s.hosts[0]
				sb := s.filled(client.SandboxSpec{FailoverCheckpointSeconds: 5})
				written := time.Now()
				checkpointed := s.contentsOf(sb)
				s.await(sb, "a checkpoint has the writes", func(shown warren.Sandbox) bool { return shown.CheckpointAt.After(written) })
				s.fill(sb)
				s.must(s.strike(f, place{host: owner}, 40*time.Second))
				s.await(sb, "it runs elsewhere", readyAwayFrom(owner))
				s.expect(sb, checkpointed)
				s.fill(sb)
				// The old owner must not answer from the machine that it may still have.
				_ = owner.read(sb, inMemory)
			})
		})
	}
}

func TestAHostThatShutsDownLosesNoMemory(t *testing.T) {
	for _, downFor := range []time.Duration{time.Second, 30 * time.Second} {
		t.Run(downFor.String(), func(t *testing.T) {
			simulate(t, func(s *simulation) {
				sb := s.filled(client.SandboxSpec{})
				before := s.contentsOf(sb)
				s.must(s.strike(hostShutdown, place{host: s.hosts[0]}, downFor))
				s.repairs.Wait()
				s.await(sb, "it runs again unasked", func(shown warren.Sandbox) bool { return shown.Status == warren.SandboxReady })
				s.settle()
				s.expect(sb, before)
			})
		})
	}
}

func TestAClusterThatShutsDownLosesNoMemory(t *testing.T) {
	// The last host loses its quorum before it is told to stop, or at about that time.
	for _, delay := range []time.Duration{0, 5 * time.Millisecond, 20 * time.Millisecond, 2 * time.Second, 20 * time.Second} {
		t.Run(delay.String(), func(t *testing.T) {
			simulate(t, func(s *simulation) {
				last := s.hosts[0]
				before := map[*sandbox]contents{}
				for _, spec := range []client.SandboxSpec{{}, {Persistent: new(false)}} {
					sb := s.filled(spec)
					before[sb] = s.contentsOf(sb)
				}
				for _, h := range s.others(last) {
					s.must(s.strike(hostShutdown, place{host: h}, time.Minute))
				}
				time.Sleep(delay)
				s.must(s.strike(hostShutdown, place{host: last}, time.Minute))
				s.settle()
				for sb, want := range before {
					s.await(sb, "it runs again unasked", func(shown warren.Sandbox) bool { return shown.Status == warren.SandboxReady })
					s.expect(sb, want)
				}
			})
		})
	}
}

func TestAHostThatCrashesKeepsOnlyWhatWasSynced(t *testing.T) {
	simulate(t, func(s *simulation) {
		running := s.filled(client.SandboxSpec{})
		paused := s.filled(client.SandboxSpec{})
		s.must(s.hosts[0].pause(paused))
		synced := blank()
		synced[onDisk] = s.contentsOf(running)[onDisk]
		saved := s.contentsOf(paused)
		s.must(s.strike(hostCrash, place{host: s.hosts[0]}, time.Second))
		s.settle()
		s.expect(running, synced)
		s.expect(paused, saved)
	})
}

func TestADrainEmptiesItsNode(t *testing.T) {
	simulate(t, func(s *simulation) {
		h := s.hosts[0]
		running := s.filled(client.SandboxSpec{})
		paused := s.filled(client.SandboxSpec{})
		stopped := s.filled(client.SandboxSpec{})
		s.must(h.pause(paused))
		s.must(h.shutDown(stopped))
		_, err := h.capture(running, true)
		s.must(err)
		s.must(h.api.DrainNode(s.t.Context(), h.name))
		s.awaitDrained(h)
		s.await(running, "it runs elsewhere", readyAwayFrom(h))
		s.await(paused, "it is paused elsewhere", func(shown warren.Sandbox) bool { return shown.Paused && shown.Node != h.name })
		s.must(h.api.UncordonNode(s.t.Context(), h.name))
	})
}

func TestAnIdleSandboxIsPausedAndWakesAsItWas(t *testing.T) {
	simulate(t, func(s *simulation) {
		sb := s.filled(client.SandboxSpec{IdleTTLSeconds: new(10)})
		before := s.contentsOf(sb)
		s.await(sb, "it is paused", func(shown warren.Sandbox) bool { return shown.Paused })
		s.expect(sb, before)
	})
}

func TestAStopNeedsNoQuorum(t *testing.T) {
	simulate(t, func(s *simulation) {
		owner := s.hosts[0]
		sb := s.filled(client.SandboxSpec{})
		want := s.contentsOf(sb).withoutMemory()
		s.must(s.strike(isolation, place{host: owner}, 30*time.Second))
		time.Sleep(10 * time.Second)
		s.must(owner.shutDown(sb))
		s.settle()
		s.await(sb, "it is stopped", func(shown warren.Sandbox) bool { return shown.Status == warren.SandboxStopped })
		s.expect(sb, want)
	})
}

func TestAStoppedSandboxIsDeletedWhenItsTimeIsUp(t *testing.T) {
	simulate(t, func(s *simulation) {
		sb := s.filled(client.SandboxSpec{DeleteAfterStopSeconds: new(10)})
		s.must(s.hosts[0].shutDown(sb))
		time.Sleep(9 * time.Second)
		_, err := s.describe(sb)
		s.must(err)
		s.model.locked(func() { sb.mayBeDeleted = true })
		time.Sleep(2 * time.Second)
		if _, err := s.describe(sb); !errors.Is(err, warren.ErrNotFound) {
			s.failf("a second after its time, looking for the sandbox gives %v", err)
		}
	})
}

func TestAStalledSandboxSaysSoAndLosesNothing(t *testing.T) {
	simulate(t, func(s *simulation) {
		sb := s.filled(client.SandboxSpec{})
		before := s.contentsOf(sb)
		s.must(s.strike(machineStall, place{host: s.hosts[0]}, 2*time.Second))
		s.await(sb, "it is unreachable", func(shown warren.Sandbox) bool { return shown.Status == warren.SandboxUnreachable })
		if s.hosts[0].read(sb, onDisk) == nil {
			s.failf("a stalled sandbox answered")
		}
		s.settle()
		s.expect(sb, before)
	})
}

func TestAStopLeavesAUsersPauseAlone(t *testing.T) {
	simulate(t, func(s *simulation) {
		sb := s.filled(client.SandboxSpec{})
		before := s.contentsOf(sb)
		s.must(s.hosts[1].pause(sb))
		s.must(s.hosts[1].stopSandbox(sb))
		s.expect(sb, before)
	})
}

func TestAHypervisorThatNeverResumesFailsItsSandboxWithTheCause(t *testing.T) {
	simulate(t, func(s *simulation) {
		h := s.hosts[0]
		sb := s.filled(client.SandboxSpec{})
		want := s.contentsOf(sb).withoutMemory()
		s.must(h.pause(sb))
		s.broken.Store(new("machine.Resume"))
		if err := h.read(sb, onDisk); err == nil || !strings.Contains(err.Error(), errInjected.Error()) {
			s.failf("a read gave %v", err)
		}
		s.broken.Store(nil)
		s.model.locked(func() { sb.mayEnd(time.Now()) })
		s.expect(sb, want)
	})
}

func TestABlueprintsProgramRunsInWarmClonesAndAfterABoot(t *testing.T) {
	simulate(t, func(s *simulation) {
		ctx := s.t.Context()
		h := s.hosts[0]
		built, err := h.api.ApplyBlueprint(ctx, warren.BlueprintSpec{
			Name: "app", Files: []warren.BlueprintFile{{Path: onDisk, Content: "built"}}, Start: "serve", Ready: "true", Pool: 2,
		}, client.ApplyOptions{})
		s.must(err)
		s.eventually("its pool is full", func() error {
			if running := len(h.computer.Running()); running != 1 {
				return fmt.Errorf("node %s has %d machines", h.name, running)
			}
			return nil
		})
		time.Sleep(time.Second)
		warm := h.computer.Running()[0]
		from := snapshot{id: built.SnapshotID, contents: blank()}
		from.contents[onDisk] = []string{"built"}
		sb, err := h.create(client.SandboxSpec{Node: h.name}, from)
		s.must(err)
		if warm.MachineID() != sb.id {
			s.failf("sandbox %s didn't get the warm clone", sb)
		}
		for range 2 {
			command, err := download(ctx, h.api, sb.id, machinetest.CommandsDir+"start")
			s.must(err)
			if command != "serve" {
				s.failf("the start command that runs is %q", command)
			}
			s.must(h.shutDown(sb))
		}
		s.must(h.api.DeleteBlueprint(ctx, "app"))
	})
}

func TestAStartCountsAsUseEvenAsASandboxGoesIdle(t *testing.T) {
	simulate(t, func(s *simulation) {
		sb := s.filled(client.SandboxSpec{IdleTTLSeconds: new(4)})
		for early := 40 * time.Millisecond; early >= -20*time.Millisecond; early -= 2 * time.Millisecond {
			s.must(s.hosts[1].write(sb, files[0]))
			time.Sleep(4*time.Second - early)
			s.must(s.hosts[1].startSandbox(sb))
			time.Sleep(2 * time.Second)
			shown, err := s.describe(sb)
			s.must(err)
			if shown.Status != warren.SandboxReady {
				s.must(fmt.Errorf("a sandbox that was started %s before its TTL is %s", early, shown.Status))
			}
		}
	})
}
