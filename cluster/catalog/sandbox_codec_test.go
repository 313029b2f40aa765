package catalog

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/sandbox"
)

var walkBegan = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// walk draws sandboxes and events from a seed.
type walk struct{ *rand.Rand }

func (w walk) flip() bool { return w.IntN(2) == 0 }

func (w walk) node() string { return fmt.Sprint("n", w.IntN(3)) }

func (w walk) digest() string { return fmt.Sprint("sha256:", w.IntN(3)) }

func (w walk) spec() sandbox.Spec {
	return sandbox.Spec{
		Name:                      "name",
		SnapshotID:                "snapshot",
		ColdBoot:                  w.flip(),
		Shape:                     warren.Shape{VCPUs: 1 + w.IntN(2), MemBytes: 1 << 30, FSCapacityBytes: 2 << 30},
		CPUMillicores:             500,
		IdleTTLSeconds:            60,
		DeleteAfterStopSeconds:    120,
		Persistent:                w.flip(),
		PreserveMemoryOnStop:      w.flip(),
		Throwaway:                 w.flip(),
		FailoverCheckpointSeconds: 5 * w.IntN(2),
		NodeLabels:                map[string]string{"zone": "a"},
		Labels:                    map[string]string{"team": "b"},
		RunConfig:                 warren.RunConfig{EnvVars: map[string]string{"A": "1"}},
		StartupCommand:            warren.StartupCommand{Argv: []string{"serve", "a b"}},
		ProxyConfig:               &warren.ProxyConfig{AccessControl: warren.AccessControl{AllowList: []string{"example.com"}}},
		Opaque:                    sandbox.Sealed{KeyID: "key", Data: []byte{1}},
		Volumes:                   []sandbox.Volume{{SizeBytes: 1}},
		Mounts:                    &sandbox.Mounts{MountConfig: warren.MountConfig{Mounts: []warren.Mount{{Type: warren.MountS3}}}},
	}
}

func (w walk) newSandbox() sandbox.Record {
	r := sandbox.New("id", w.spec(), w.node(), "creator", walkBegan)
	r.ForkedFrom = "parent"
	r.InterpreterID = "interpreter"
	r.Architecture = "amd64"
	r.Idempotency = sandbox.Idempotency{Key: "key", Request: "request"}
	r.Ticket = "ticket"
	r.UpdatedAt = walkBegan.Add(time.Second)
	r.Revision = 7
	if w.flip() {
		r.Timeout = warren.Timeout{Action: warren.TimeoutPause, Seconds: 60, AutoResume: w.flip()}
		r.Ports = &sandbox.Ports{Host: "host", HTTPS: []int{443}}
	}
	return r
}

func (w walk) replica() sandbox.Replica {
	replica := sandbox.Replica{Digest: w.digest(), TakenAt: walkBegan, UpToDate: w.flip(), Holders: []string{w.node()}}
	if w.flip() {
		replica.Needs = sandbox.Platform{VMM: "vmm 1", CPU: "vendor feature"}
	}
	return replica
}

// event returns any event, whether or not a node would send it in the record's state.
func (w walk) event(r sandbox.Record) sandbox.Event {
	access := sandbox.Access{SharedWith: []string{"friend"}, Links: []sandbox.Link{{ID: "link", Port: 80, CreatedAt: walkBegan}}}
	orders := []sandbox.Order{sandbox.OrderShutDown, sandbox.OrderHalt, sandbox.OrderCutNetwork}
	holders := []string{w.node(), "other"}
	events := []sandbox.Event{
		sandbox.Start{DropMemory: w.flip()}, sandbox.Wake{}, sandbox.Stop{DropMemory: w.flip()}, sandbox.Pause{}, sandbox.Suspend{},
		sandbox.Restore{Spec: w.spec(), By: "restorer"}, sandbox.Update{Spec: w.spec(), By: "editor"}, sandbox.Delete{},
		sandbox.Orders{orders[w.IntN(len(orders))]}, sandbox.CutNetwork{By: "admin"}, sandbox.SetAccess{Access: access, By: "sharer"},

		sandbox.Started{}, sandbox.StartFailed{Why: "no boot"}, sandbox.ResumeRefused{Why: "no room"}, sandbox.ThawFailed{Why: "no thaw"},
		sandbox.MachineEnded{Why: "it ended"}, sandbox.WentIdle{TTLSeconds: r.IdleTTLSeconds}, sandbox.MemorySaved{Digest: w.digest()},
		sandbox.PauseFailed{Why: "no pause"}, sandbox.PauseInterrupted{}, sandbox.MachineStalled{Why: "a full disk"}, sandbox.StallEnded{},
		sandbox.Expired{AfterSeconds: r.DeleteAfterStopSeconds}, sandbox.Warned{Message: "a warning"},
		sandbox.FoundAfterBackup{SavedMemory: w.flip()}, sandbox.TimedOut{At: r.Timeout.At},
		sandbox.Started{ReadVersions: &[warren.MaxVolumes]string{w.digest()}}, sandbox.VolumesSaved{}, sandbox.WroteBack{},

		sandbox.Replicated{Replica: w.replica(), Checkpoint: w.replica()}, sandbox.ReplicasStale{}, sandbox.FilesMissing{}, sandbox.Fetched{},
		sandbox.HoldersChanged{Digest: w.digest(), Node: w.node(), Holders: holders[:w.IntN(3)], Refetch: w.flip()},

		sandbox.BeginMigration{To: w.node()}, sandbox.AbortMigration{},
		sandbox.HandOver{To: w.node(), Epoch: r.Epoch, Resume: w.flip(), StaySuspended: w.flip()},
		sandbox.FailOver{To: w.node(), Checkpoint: w.replica(), Resume: w.flip()},
	}
	// These come more often, since most states are reached only through them.
	for range 3 {
		events = append(events, sandbox.Started{}, sandbox.MemorySaved{Digest: w.digest()})
	}
	return events[w.IntN(len(events))]
}

// checkReachableRecords calls check with the records of many seeded lives. It fails
// if those miss a state or a reason, or leave a field of the record unset.
func checkReachableRecords(t *testing.T, check func(sandbox.Record) error) {
	states, reasons, fields := map[sandbox.State]bool{}, map[sandbox.Reason]bool{}, map[string]bool{}
	for seed := range uint64(500) {
		w := walk{rand.New(rand.NewPCG(seed, 0))}
		r := w.newSandbox()
		var history []string
		for step := 0; step < 100 && !r.Deleting(); step++ {
			event := w.event(r)
			next, err := sandbox.Apply(r, event, walkBegan.Add(time.Duration(step)*time.Minute))
			if err != nil || reflect.DeepEqual(next, r) {
				continue
			}
			r = next
			history = append(history, fmt.Sprintf("%T", event))
			if err := check(r); err != nil {
				t.Fatalf("with seed %d, after %v: %v", seed, history, err)
			}
			states[r.State], reasons[r.Reason] = true, true
			noteSetFields(reflect.ValueOf(r), fields)
		}
	}
	testenv.Equal(t, "the numbers of states and reasons that were reached", []int{len(states), len(reasons)}, []int{10, 5})
	for name, set := range fields {
		if !set {
			t.Errorf("no record had its %s set, so the codec may drop that", name)
		}
	}
}

// noteSetFields covers the fields that the codec copies one by one.
func noteSetFields(v reflect.Value, fields map[string]bool) {
	for i := range v.NumField() {
		field := v.Type().Field(i)
		fields[field.Name] = fields[field.Name] || !v.Field(i).IsZero()
		if field.Anonymous || field.Type == reflect.TypeFor[sandbox.Contents]() {
			noteSetFields(v.Field(i), fields)
		}
	}
}

// throughLog returns a record as a node reads it from a command of that version.
func throughLog(r sandbox.Record, version int) (sandbox.Record, error) {
	written := command{Version: version, PutSandbox: new(encodeSandbox(r, version))}
	if field := newerField(reflect.ValueOf(written), version); field != "" {
		return r, fmt.Errorf("version %d was written with %s", version, field)
	}
	data, err := json.Marshal(written)
	if err != nil {
		return r, err
	}
	var read command
	if err := decode("the command", data, &read); err != nil {
		return r, err
	}
	return read.PutSandbox.Record(), nil
}

func compareRecords(got, want sandbox.Record) error {
	if len(want.Replicas) == 0 {
		// The format doesn't tell an empty list from none.
		want.Replicas = nil
	}
	if !reflect.DeepEqual(got, want) {
		return fmt.Errorf("the record came back as\n%+v\nand should be\n%+v", got, want)
	}
	return nil
}

// withoutE2B leaves out what the catalog refuses until it is at version 12.
func withoutE2B(r sandbox.Record) sandbox.Record {
	r.Timeout, r.Ports = warren.Timeout{}, nil
	return r
}

// withoutStorage also leaves out what it refuses until version 11.
func withoutStorage(r sandbox.Record) sandbox.Record {
	r = withoutE2B(r)
	r.Volumes, r.Mounts, r.ReadVersions = nil, nil, [warren.MaxVolumes]string{}
	r.Contents.UnsavedVolumes, r.Contents.UnsentWrites = false, false
	return r
}

func TestEveryReachableSandboxSurvivesVersion12(t *testing.T) {
	checkReachableRecords(t, func(r sandbox.Record) error {
		got, err := throughLog(r, 12)
		if err != nil {
			return err
		}
		return compareRecords(got, r)
	})
}

func TestEveryReachableSandboxSurvivesVersion11(t *testing.T) {
	checkReachableRecords(t, func(r sandbox.Record) error {
		r = withoutE2B(r)
		got, err := throughLog(r, 11)
		if err != nil {
			return err
		}
		return compareRecords(got, r)
	})
}

func TestEveryReachableSandboxSurvivesVersion9(t *testing.T) {
	checkReachableRecords(t, func(r sandbox.Record) error {
		r = withoutStorage(r)
		got, err := throughLog(r, 9)
		if err != nil {
			return err
		}
		return compareRecords(got, r)
	})
}

func TestEveryReachableSandboxSurvivesVersion8(t *testing.T) {
	checkReachableRecords(t, func(r sandbox.Record) error {
		// The catalog refuses a startup command until it is at version 9.
		r.StartupCommand = warren.StartupCommand{}
		r = withoutStorage(r)
		got, err := throughLog(r, 8)
		if err != nil {
			return err
		}
		return compareRecords(got, r)
	})
}

func TestEveryReachableSandboxKeepsAllThatVersion7CanHold(t *testing.T) {
	checkReachableRecords(t, func(r sandbox.Record) error {
		r.StartupCommand = warren.StartupCommand{}
		r = withoutStorage(r)
		got, err := throughLog(r, 7)
		if err != nil {
			return err
		}
		want := r
		want.MigratingTo = ""
		if r.Reason == sandbox.ForIdleness || r.Reason == sandbox.ForMachineEnded {
			want.Reason = sandbox.ByRequest
		}
		// Version 7 has these two facts in how the message begins.
		if (r.Reason == sandbox.ForHostShutdown || r.Phase == sandbox.Stalled) && strings.HasSuffix(got.Message, r.Message) {
			want.Message = got.Message
		}
		if err := compareRecords(got, want); err != nil {
			return err
		}
		// What was read at version 7 is written again as it is, before the version is raised and after.
		for _, version := range []int{7, 8, 9} {
			again, err := throughLog(got, version)
			if err != nil {
				return err
			}
			if err := compareRecords(again, got); err != nil {
				return fmt.Errorf("written again at version %d, %w", version, err)
			}
		}
		return nil
	})
}
