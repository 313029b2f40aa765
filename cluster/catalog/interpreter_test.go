package catalog

import (
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/sandbox"
)

func TestFormatVersion7OpensWhole(t *testing.T) {
	opensWhole(t, 7, func(s *state) []command {
		return []command{
			{PutInterpreter: &s.interpreters.all()[0]}, {PutApproval: &s.approvals.all()[0]},
			{PutSnapshot: &s.snapshots.all()[0]}, {PutSandbox: &s.sandboxes.all()[0]},
		}
	})
}

func TestAnInterpreterMakesSandboxesWithinItsQuotaAndLeavesThemBehind(t *testing.T) {
	c, ctx := open(t, t.TempDir()), t.Context()
	made := func(names ...string) (all []sandbox.Record) {
		for _, name := range names {
			all = append(all, newStored(name, "u", name).Record())
			all[len(all)-1].InterpreterID = "i"
		}
		return all
	}
	testenv.Must(t, c.CreateSnapshot(ctx, Snapshot{Snapshot: warren.Snapshot{ID: "s", Name: "app"}}))
	testenv.Fails(t, c.CreateSandboxes(ctx, made("a")), warren.ErrNotFound, "interpreter")

	i := Interpreter{Interpreter: warren.Interpreter{ID: "i", Name: "js", CreatedBy: "u"}}
	i.Capabilities.Sandbox = &warren.SandboxCapability{MaxSandboxes: 2}
	testenv.Must(t, c.CreateInterpreter(ctx, i))
	i.ID = "other"
	testenv.Fails(t, c.CreateInterpreter(ctx, i), warren.ErrConflict, `named "js"`)
	testenv.Fails(t, c.CreateSandboxes(ctx, made("a", "b", "c")), warren.ErrOverQuota, "max_sandboxes is 2")
	testenv.Must(t, c.CreateSandboxes(ctx, made("a", "b")))
	testenv.Must(t, c.CreateApproval(ctx, Approval{Approval: warren.Approval{ID: "p", InterpreterID: "i"}}))

	testenv.Must(t, c.DeleteInterpreter(ctx, "i"))
	_, err := c.editStored(ctx, "a", func(sb *StoredSandbox) error { sb.Epoch++; return nil })
	testenv.Must(t, err)
	testenv.Equal(t, "sandboxes and approvals", []int{len(c.Sandboxes()), len(c.Approvals())}, []int{2, 0})
}
