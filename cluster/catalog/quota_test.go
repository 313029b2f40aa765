package catalog

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/hashicorp/raft"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func throughRaftSnapshot(t *testing.T, s *state) *state {
	saved, err := s.Snapshot()
	testenv.Must(t, err)
	data, err := json.Marshal(saved)
	s = newState()
	testenv.Must(t, errors.Join(err, s.Restore(io.NopCloser(bytes.NewReader(data)))))
	return s
}

func TestFormatVersion5OpensWhole(t *testing.T) {
	s := opensWhole(t, 5, func(s *state) []command {
		return []command{{PutQuota: &s.quotas.all()[0]}, {PutSnapshot: &s.snapshots.all()[0]}, {PutSandbox: &s.sandboxes.all()[0]}}
	})
	testenv.Equal(t, "what is used", s.used["ci"], warren.Usage{Sandboxes: 1, VCPUs: 2, MemBytes: 256 << 20, FSCapacityBytes: 64 << 20})
}

func TestNoOrderOfChangesTakesAUserPastAQuota(t *testing.T) {
	s, random := newState(), rand.New(rand.NewPCG(1, 2))
	index, verdicts := uint64(0), map[bool]int{}
	apply := func(cmd command) {
		cmd.Version, index = FormatVersion, index+1
		data, err := json.Marshal(cmd)
		testenv.Must(t, err)
		verdict, _ := s.Apply(&raft.Log{Index: index, Data: data}).(error)
		verdicts[errors.Is(verdict, warren.ErrOverQuota)]++
	}
	apply(command{PutSnapshot: &Snapshot{Snapshot: warren.Snapshot{ID: "s"}}})
	apply(command{PutQuota: &Quota{warren.EveryUser, warren.QuotaLimits{Sandboxes: new(int64(6)), VCPUs: new(int64(7)), MemBytes: new(int64(8)), FSCapacityBytes: new(int64(14))}}})
	statuses := []warren.SandboxStatus{warren.SandboxProvisioning, warren.SandboxReady, warren.SandboxStopped, warren.SandboxFailed, warren.SandboxDeleting}
	edited := func() StoredSandbox {
		id := random.IntN(24)
		sb, ok := s.sandboxes.rows[fmt.Sprint(id)]
		if !ok {
			sb = newStored(fmt.Sprint(id), fmt.Sprint("user", id%2), fmt.Sprint(id))
		}
		sb.Status, sb.Shape = statuses[random.IntN(len(statuses))], warren.Shape{VCPUs: 1 + random.IntN(3), MemBytes: 1 + random.Int64N(3), FSCapacityBytes: 1 + random.Int64N(3)}
		return sb
	}
	for step := range 3000 {
		switch random.IntN(8) {
		case 0:
			apply(command{DeleteSandbox: new(edited().ID)})
		case 1:
			if a, b := edited(), edited(); a.Revision+b.Revision == 0 {
				apply(command{AddSandboxes: []StoredSandbox{a, b}})
			}
		default:
			apply(command{PutSandbox: new(edited())})
		}
		if step%500 == 0 {
			s = throughRaftSnapshot(t, s)
		}
		sums := map[string]warren.Usage{}
		for _, sb := range s.sandboxes.all() {
			sums[sb.CreatedBy] = plus(sums[sb.CreatedBy], sb.usage(), 1)
		}
		for user, u := range sums {
			if u != s.used[user] || u.Sandboxes > 6 || u.VCPUs > 7 || u.MemBytes > 8 || u.FSCapacityBytes > 14 {
				t.Fatalf("at step %d, %s has %+v, and is counted as %+v", step, user, u, s.used[user])
			}
		}
	}
	if verdicts[true] < 100 || verdicts[false] < 100 {
		t.Errorf("the changes were refused %d times, and not %d times", verdicts[true], verdicts[false])
	}
}
