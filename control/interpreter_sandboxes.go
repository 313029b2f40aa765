package control

import (
	"cmp"
	"context"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/control/outbound"
	"github.com/warren-sandbox/warren/control/script"
	"github.com/warren-sandbox/warren/sandbox"
)

const callScripted = "scripted/1"

// scriptSandboxes does for a script what its user could do to sandboxes. It is a [script.Sandboxes].
type scriptSandboxes struct {
	catalog *catalog.Catalog
	cluster *cluster.Cluster
	scripts *script.Service

	snapshotFinder *snapshotFinder
	owners         *Owners
	sandboxes      *Sandboxes
	lifecycle      *Lifecycle
	creator        *Creator
	forks          *Forks
	guests         *Guests
	visits         *Visits
}

func callerOf(i catalog.Interpreter) Caller {
	return Caller{User: i.CreatedBy, Role: warren.RoleMember, NoApprove: i.NoApprove}
}

// newSandboxFor leaves out the interpreter's credentials, or a command could use them and skip the approval that fetch needs.
func newSandboxFor(i catalog.Interpreter, snapshot string) NewSandbox {
	n, grant := NewSandbox{Snapshot: snapshot, Settings: Settings{ProxyConfig: limitsOf(i.ProxyConfig)}}, i.Capabilities.Sandbox
	if grant.VCPUs != 0 {
		n.VCPUs = &grant.VCPUs
	}
	if grant.MemBytes != 0 {
		n.MemBytes = &grant.MemBytes
	}
	n.interpreterID = i.ID
	return n
}

func (s *scriptSandboxes) DataPaths(i catalog.Interpreter) (paths []outbound.DataPath) {
	if fetch := i.Capabilities.Fetch; fetch != nil {
		paths = append(paths, outbound.DataPath{Sandbox: i.Principal(), Gated: fetch.NeedsApproval})
	}
	grant := i.Capabilities.Sandbox
	if grant == nil {
		return paths
	}
	for _, ref := range script.SnapshotsOf(grant) {
		snapshot, _ := s.snapshotFinder.find(callerOf(i), ref)
		would := sandbox.Record{Spec: sandbox.Spec{SnapshotID: snapshot.ID}, CreatedBy: i.CreatedBy}
		inheritProxyConfig(&would, snapshot)
		would.ProxyConfig = cmp.Or(limitsOf(i.ProxyConfig), would.ProxyConfig)
		paths = append(paths, outbound.DataPath{Sandbox: would, Gated: grant.NeedsApproval})
	}
	has := s.catalog.SandboxesMadeBy(i.ID)
	for _, id := range grant.Sandboxes {
		if sb, err := s.catalog.Sandbox(id); err == nil {
			has = append(has, sb)
		}
	}
	for _, sb := range has {
		paths = append(paths, outbound.DataPath{Sandbox: sb, Gated: grant.NeedsApproval})
	}
	return paths
}

func (s *scriptSandboxes) Find(i catalog.Interpreter, ref string) (warren.Sandbox, error) {
	return s.sandboxes.getOwn(callerOf(i), ref)
}

func (s *scriptSandboxes) Create(ctx context.Context, i catalog.Interpreter, snapshot string) (warren.Sandbox, error) {
	return s.creator.Create(ctx, callerOf(i), newSandboxFor(i, snapshot))
}

func (s *scriptSandboxes) Delete(ctx context.Context, i catalog.Interpreter, id string) error {
	return s.lifecycle.Delete(ctx, callerOf(i), id, false)
}

func (s *scriptSandboxes) Fork(ctx context.Context, i catalog.Interpreter, id string, count int) ([]warren.Sandbox, error) {
	reply, err := s.onOwner(ctx, scriptedRequest{InterpreterID: i.ID, SandboxID: id, Count: count})
	return reply.Children, err
}

func (s *scriptSandboxes) Run(ctx context.Context, i catalog.Interpreter, id string, command script.Command) (script.Output, error) {
	reply, err := s.onOwner(ctx, scriptedRequest{InterpreterID: i.ID, SandboxID: id, Command: &command})
	return reply.Output, err
}

// scriptedRequest is for a sandbox's owner: to run Command, or else to fork.
type scriptedRequest struct {
	InterpreterID string          `json:"interpreter_id"`
	SandboxID     string          `json:"sandbox_id"`
	Command       *script.Command `json:"command,omitempty"`
	Count         int             `json:"count,omitempty"`
}

type scriptedReply struct {
	Output   script.Output    `json:"output"`
	Children []warren.Sandbox `json:"children"`
	Index    uint64           `json:"index"`
}

// onOwner has a request served by the node that owns its sandbox.
func (s *scriptSandboxes) onOwner(ctx context.Context, req scriptedRequest) (scriptedReply, error) {
	var reply scriptedReply
	local, err := s.owners.Reach(ctx, req.SandboxID, true, func(node string) (err error) {
		reply, err = peer.Call[scriptedReply](ctx, s.cluster.Calls, node, callScripted, req)
		return err
	})
	if err != nil {
		return reply, err
	}
	if local {
		return s.serve(ctx, req)
	}
	return reply, s.catalog.WaitForIndex(ctx, reply.Index)
}

func (s *scriptSandboxes) serve(ctx context.Context, req scriptedRequest) (reply scriptedReply, err error) {
	i, err := s.catalog.Interpreter(req.InterpreterID)
	if err != nil {
		return reply, err
	} else if req.Command != nil {
		reply.Output, err = s.runCommand(ctx, callerOf(i), req.SandboxID, *req.Command, i.Limits.OutputBytes)
	} else {
		reply.Children, err = s.forks.forkFor(ctx, callerOf(i), req.SandboxID, req.Count, i.ID)
	}
	reply.Index = s.catalog.Index()
	return reply, err
}
