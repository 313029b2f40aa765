package control

import (
	"cmp"
	"context"
	"errors"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/control/outbound"
	"github.com/warren-sandbox/warren/control/script"
	"github.com/warren-sandbox/warren/sandbox"
)

const callScripted = "scripted/1"

// scripted is [script.Sandboxes].
type scripted struct{ *Control }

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

func (c scripted) DataPaths(i catalog.Interpreter) (paths []outbound.DataPath) {
	if fetch := i.Capabilities.Fetch; fetch != nil {
		paths = append(paths, outbound.DataPath{Sandbox: i.Principal(), Gated: fetch.NeedsApproval})
	}
	grant := i.Capabilities.Sandbox
	if grant == nil {
		return paths
	}
	for _, ref := range script.SnapshotsOf(grant) {
		snapshot, _ := c.findSnapshot(callerOf(i), ref)
		would := sandbox.Record{Spec: sandbox.Spec{SnapshotID: snapshot.ID}, CreatedBy: i.CreatedBy}
		inheritProxyConfig(&would, snapshot)
		would.ProxyConfig = cmp.Or(limitsOf(i.ProxyConfig), would.ProxyConfig)
		paths = append(paths, outbound.DataPath{Sandbox: would, Gated: grant.NeedsApproval})
	}
	has := c.catalog.SandboxesMadeBy(i.ID)
	for _, id := range grant.Sandboxes {
		if sb, err := c.catalog.Sandbox(id); err == nil {
			has = append(has, sb)
		}
	}
	for _, sb := range has {
		paths = append(paths, outbound.DataPath{Sandbox: sb, Gated: grant.NeedsApproval})
	}
	return paths
}

func (c scripted) Find(i catalog.Interpreter, ref string) (warren.Sandbox, error) {
	return c.OwnSandbox(callerOf(i), ref)
}

func (c scripted) Create(ctx context.Context, i catalog.Interpreter, snapshot string) (warren.Sandbox, error) {
	return c.CreateSandbox(ctx, callerOf(i), newSandboxFor(i, snapshot))
}

func (c scripted) Delete(ctx context.Context, i catalog.Interpreter, id string) error {
	return c.DeleteSandbox(ctx, callerOf(i), id)
}

func (c scripted) Fork(ctx context.Context, i catalog.Interpreter, id string, count int) ([]warren.Sandbox, error) {
	reply, err := c.onOwner(ctx, scriptedRequest{InterpreterID: i.ID, SandboxID: id, Count: count})
	return reply.Children, err
}

func (c scripted) Run(ctx context.Context, i catalog.Interpreter, id string, command script.Command) (script.Output, error) {
	reply, err := c.onOwner(ctx, scriptedRequest{InterpreterID: i.ID, SandboxID: id, Command: &command})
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

func (c scripted) onOwner(ctx context.Context, req scriptedRequest) (reply scriptedReply, _ error) {
	for silent := ""; ; {
		node, err := c.Locate(ctx, req.SandboxID, true, silent)
		if err != nil {
			return reply, err
		} else if node == "" {
			return c.here(ctx, req)
		}
		reply, err = peer.Call[scriptedReply](ctx, c.cluster.Calls, node, callScripted, req)
		if _, unreached := errors.AsType[peer.Unreached](err); unreached && silent == "" {
			silent = node
			continue
		} else if err != nil {
			return reply, err
		}
		return reply, c.catalog.WaitForIndex(ctx, reply.Index)
	}
}

func (c scripted) here(ctx context.Context, req scriptedRequest) (reply scriptedReply, err error) {
	i, err := c.catalog.Interpreter(req.InterpreterID)
	if err != nil {
		return reply, err
	} else if req.Command != nil {
		reply.Output, err = c.runCommand(ctx, callerOf(i), req.SandboxID, *req.Command, i.Limits.OutputBytes)
	} else {
		reply.Children, err = c.forkFor(ctx, callerOf(i), req.SandboxID, req.Count, i.ID)
	}
	reply.Index = c.catalog.Index()
	return reply, err
}
