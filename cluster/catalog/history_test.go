package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/sandbox"
)

// trial is three voters and a follower, on a network that loses, delays and cuts at a seed's whim.
type trial struct {
	t     *testing.T
	names []string
	dirs  map[string]string

	mu         sync.Mutex
	dice       *rand.Rand
	catalogs   map[string]*Catalog
	transports map[string]*raft.InmemTransport
	// apart has the nodes on the far side of a partition.
	apart map[string]bool
	lossy bool
}

func newTrial(t *testing.T, seed uint64) *trial {
	r := &trial{
		t: t, names: []string{"a", "b", "c", "follower"}, dirs: map[string]string{}, dice: rand.New(rand.NewPCG(seed, 0)),
		catalogs: map[string]*Catalog{}, transports: map[string]*raft.InmemTransport{},
	}
	for i, name := range r.names {
		r.dirs[name] = t.TempDir()
		if r.start(name); i > 0 {
			testenv.Must(t, r.catalog("a").AddServer(name, name != "follower"))
		}
	}
	t.Cleanup(func() {
		for _, name := range r.names {
			_ = r.catalog(name).Close()
		}
	})
	return r
}

func (r *trial) catalog(name string) *Catalog {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.catalogs[name]
}

func (r *trial) roll(sides int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.dice.IntN(sides)
}

func (r *trial) start(name string) {
	_, transport := raft.NewInmemTransport(raft.ServerAddress(name))
	c, err := Open(r.t.Context(), Config{
		Dir: r.dirs[name], Node: name, Joining: name != "a",
		Transport: func(string, hclog.Logger) raft.Transport { return transport },
		Ask: func(ctx context.Context, to string, request Request) (Answer, error) {
			return r.ask(ctx, name, to, request)
		},
	})
	testenv.Must(r.t, err)
	r.mu.Lock()
	r.catalogs[name], r.transports[name] = c, transport
	apart := r.apart
	r.mu.Unlock()
	r.partition(apart)
}

func (r *trial) partition(apart map[string]bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.apart = apart
	for from, transport := range r.transports {
		for to, other := range r.transports {
			if apart[from] == apart[to] {
				transport.Connect(raft.ServerAddress(to), other)
			} else {
				transport.Disconnect(raft.ServerAddress(to))
			}
		}
	}
}

func (r *trial) ask(ctx context.Context, from, to string, request Request) (Answer, error) {
	r.mu.Lock()
	cut, lossy := r.apart[from] != r.apart[to], r.lossy
	r.mu.Unlock()
	lost := errors.New("no answer")
	switch fate := r.roll(30); {
	case cut && fate%2 == 0, r.catalog(to) == nil:
		return Answer{}, warren.ErrUnavailable
	case cut, lossy && fate == 0:
		return Answer{}, lost
	case lossy && fate == 1:
		r.catalog(to).Answer(ctx, request)
		return Answer{}, lost
	case lossy && fate == 2:
		// It arrives long after its sender has gone on.
		time.AfterFunc(time.Duration(r.roll(1500))*time.Millisecond, func() { r.catalog(to).Answer(context.Background(), request) })
		return Answer{}, lost
	}
	return r.catalog(to).Answer(ctx, request), nil
}

func (r *trial) fault() {
	leader, _ := r.catalog(r.names[r.roll(3)]).Leader()
	victim := cmp.Or(leader, "a")
	switch r.roll(4) {
	case 0:
		r.partition(map[string]bool{victim: true, "follower": true})
	case 1:
		r.partition(map[string]bool{r.names[r.roll(4)]: true})
	case 2:
		r.partition(nil)
		_ = r.catalog(victim).raft.Snapshot().Error()
		testenv.Must(r.t, r.catalog(victim).Close())
		r.start(victim)
	default:
		r.partition(map[string]bool{victim: true})
	}
}

// step adds a mark to a record, or with none reads its marks.
type step struct{ id, mark string }

// marks is the model: each record is a list that only grows. A step in doubt has a nil outcome.
var marks = porcupine.Model{
	Partition: func(history []porcupine.Operation) [][]porcupine.Operation {
		byID := map[string][]porcupine.Operation{}
		for _, op := range history {
			byID[op.Input.(step).id] = append(byID[op.Input.(step).id], op)
		}
		return slices.Collect(maps.Values(byID))
	},
	Init: func() any { return "" },
	Step: func(state, input, output any) (bool, any) {
		after := state.(string) + input.(step).mark
		return output == nil || output == after, after
	},
}

func TestHistoriesUnderFaultsAreLinearizable(t *testing.T) {
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			r, ids := newTrial(t, seed), []string{"x", "y", "z"}
			testenv.Must(t, r.catalog("a").CreateSnapshot(t.Context(), Snapshot{Snapshot: warren.Snapshot{ID: "s"}}))
			for _, id := range ids {
				testenv.Must(t, r.catalog("a").CreateSandbox(t.Context(), newStored(id, "u", id).Record()))
			}
			var (
				mu       sync.Mutex
				history  []porcupine.Operation
				outcomes = map[string]int{}
				clients  sync.WaitGroup
			)
			began := time.Now()
			take := func(node string, s step) error {
				c, op := r.catalog(node), porcupine.Operation{Input: s, Call: int64(time.Since(began))}
				var sb sandbox.Record
				err := c.Sync(t.Context())
				if s.mark != "" && (err == nil || r.roll(2) == 0) {
					sb, err = c.ChangeSandbox(t.Context(), s.id, func(sb sandbox.Record) (sandbox.Event, error) {
						return sandbox.Warned{Message: sb.Message + s.mark}, nil
					})
				} else if err == nil {
					sb, err = c.Sandbox(s.id)
				}
				op.Output, op.Return = sb.Message, int64(time.Since(began))
				mu.Lock()
				defer mu.Unlock()
				switch {
				case err == nil:
					history = append(history, op)
					outcomes["done"]++
				case errors.Is(err, ErrInDoubt):
					op.Output, op.Return = nil, math.MaxInt64
					history = append(history, op)
					outcomes["in doubt"]++
				default:
					// It is left out, so a refusal that had an effect fails the check.
					outcomes["refused"]++
				}
				return err
			}
			r.mu.Lock()
			r.lossy = true
			r.mu.Unlock()
			ctx, stop := context.WithCancel(t.Context())
			for client := range 8 {
				clients.Go(func() {
					for n := 0; ctx.Err() == nil; n++ {
						s := step{id: ids[r.roll(len(ids))]}
						if r.roll(2) == 0 {
							s.mark = fmt.Sprintf("%d.%d ", client, n)
						}
						_ = take(r.names[client%4], s)
						time.Sleep(20 * time.Millisecond)
					}
				})
			}
			for range 6 {
				time.Sleep(time.Duration(500+r.roll(3000)) * time.Millisecond)
				r.fault()
			}
			r.partition(nil)
			testenv.Eventually(t, "enough has been done", func() bool {
				mu.Lock()
				defer mu.Unlock()
				return outcomes["done"] >= 50
			})
			stop()
			clients.Wait()
			for _, node := range r.names {
				for _, id := range ids {
					testenv.Eventually(t, "the cluster has healed", func() bool { return take(node, step{id: id}) == nil })
				}
			}
			t.Log(outcomes)
			if verdict := porcupine.CheckOperationsTimeout(marks, history, time.Minute); verdict != porcupine.Ok {
				t.Errorf("the history of %v is %s", outcomes, verdict)
			}
		})
	}
}

func TestAChangeInDoubtSaysSoOnceItsNodeGivesUp(t *testing.T) {
	var err error
	// On a loaded machine the leader can step down first, and then nothing is in doubt.
	testenv.Eventually(t, "a change is sent", func() bool {
		r := newTrial(t, 1)
		r.partition(map[string]bool{"a": true})
		time.AfterFunc(2*time.Second, r.catalog("a").GiveUp)
		err = r.catalog("a").PutQuota(WaitForOutcome(t.Context()), Quota{User: "u"})
		return !errors.Is(err, ErrNoQuorum)
	})
	testenv.Fails(t, err, ErrInDoubt)
}

func TestANodeThatIsSentTheWholeStateHearsOfWhatChanged(t *testing.T) {
	r, ctx := newTrial(t, 1), t.Context()
	leader, behind := r.catalog("a"), r.catalog("follower")
	testenv.Must(t, errors.Join(leader.CreateSnapshot(ctx, Snapshot{Snapshot: warren.Snapshot{ID: "s"}}), leader.CreateSandboxes(ctx, decodeSandboxes([]StoredSandbox{newStored("1", "u", "same"), newStored("2", "u", "goes")}))))
	testenv.Eventually(t, "it has caught up", func() bool { return behind.Sync(ctx) == nil })
	heard := make(chan string, 10)
	behind.Watch(func(change Change) {
		before, after, _ := Sides[sandbox.Record](change)
		heard <- before.Name + ">" + after.Name
	})
	r.partition(map[string]bool{"follower": true})
	testenv.Must(t, errors.Join(leader.DeleteSandbox(ctx, "2"), leader.CreateSandbox(ctx, newStored("3", "u", "comes").Record())))
	for i := range keptEntries + 10 {
		testenv.Must(t, leader.PutQuota(ctx, Quota{User: fmt.Sprint(i)}))
	}
	testenv.Must(t, leader.raft.Snapshot().Error())
	r.partition(nil)
	testenv.Eventually(t, "it has caught up", func() bool { return behind.Sync(ctx) == nil })
	testenv.Equal(t, "Raft snapshots, and what it heard", []any{behind.state.watchers.skips, <-heard, <-heard, len(heard)}, []any{1, "goes>", ">comes", 0})
}
