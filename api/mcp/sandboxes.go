package mcp

import (
	"context"
	"fmt"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

const maxForks = 32

const nameHelp = "A name that is not in use, of letters, digits, dots, dashes and underscores. Leave it out to have one made up."

func sandboxTools() []tool {
	return []tool{
		define(about{
			name: "create_sandbox", title: "Create a sandbox", effect: adds,
			arguments: map[string]string{"name": nameHelp},
			description: "Start a Linux virtual machine, and return its name once it is ready. " +
				"The default snapshot has bash, Python, pip, git, curl and apt. For run_code, use the snapshot " + warren.JupyterSnapshot + ". " +
				"Reuse one sandbox for a whole task, and call delete_sandbox afterwards: it holds memory and disk until then. " +
				"If this call times out, look in list_sandboxes before you try again.",
		}, Caller.createSandbox),
		define(about{
			name: "list_sandboxes", title: "List sandboxes", effect: reads, numbers: anyOffset,
			description: "List the user's sandboxes with their status, the newest first. " +
				"Some may belong to other work, so leave alone those that you neither made nor were given.",
		}, Caller.listSandboxes),
		define(about{
			name: "fork_sandbox", title: "Fork a sandbox", effect: adds, numbers: map[string]number{"count": {1, maxForks, 1}},
			description: "Make independent copies of a running or paused sandbox, each with its files, memory and running processes. " +
				"Use it to try several approaches from one prepared state, or before a risky change. The original carries on. " +
				"Delete each copy when you are done with it.",
		}, Caller.forkSandbox),
		define(about{
			name: "pause_sandbox", title: "Pause a sandbox", effect: adds,
			description: "Save a sandbox with its running processes, and free its memory. Use it for one that will be needed later. " +
				"The next command, file call or visit to a service URL resumes it where it was. Its network connections are lost.",
		}, Caller.pauseSandbox),
		define(about{
			name: "delete_sandbox", title: "Delete a sandbox", effect: destroys,
			description: "Destroy a sandbox with its files, processes and URLs, for good. Read what you need from it first. " +
				"Its forks are not affected.",
		}, Caller.deleteSandbox),
	}
}

type inSandbox struct {
	Sandbox string `json:"sandbox" jsonschema:"The sandbox's name or id."`
}

func (in inSandbox) sandbox() string { return in.Sandbox }

type paged struct {
	Offset int64 `json:"offset,omitempty" jsonschema:"How many lines to skip. A result that was cut gives the offset to go on from."`
}

type createArgs struct {
	Name     string `json:"name,omitempty"`
	Snapshot string `json:"snapshot,omitempty" jsonschema:"What to start from, as list_snapshots names it. Leave it out for the default."`
}

func (c Caller) createSandbox(ctx context.Context, args createArgs) (result, error) {
	snapshot, err := c.chooseSnapshot(ctx, args.Snapshot)
	if err != nil {
		return nil, err
	}
	sb, err := c.API.CreateSandbox(ctx, client.SandboxSpec{Name: args.Name, Snapshot: snapshot})
	if err != nil {
		return nil, err
	}
	return say(describeSandbox(sb)), nil
}

func (c Caller) listSandboxes(ctx context.Context, args paged) (result, error) {
	list, err := c.API.Sandboxes(ctx, client.Filter{})
	if err != nil {
		return nil, err
	}
	return page(describeSandboxes(list), args.Offset, "There are no sandboxes."), nil
}

type forkArgs struct {
	inSandbox
	Count int `json:"count,omitempty" jsonschema:"How many copies to make."`
}

func (c Caller) forkSandbox(ctx context.Context, args forkArgs) (result, error) {
	children, err := c.API.ForkSandbox(ctx, args.Sandbox, args.Count)
	if err != nil {
		return nil, err
	}
	return page(describeSandboxes(children), 0, ""), nil
}

func (c Caller) pauseSandbox(ctx context.Context, args inSandbox) (result, error) {
	return sayf("Paused %s.", args.Sandbox), c.API.PauseSandbox(ctx, args.Sandbox)
}

func (c Caller) deleteSandbox(ctx context.Context, args inSandbox) (result, error) {
	return sayf("Deleted %s.", args.Sandbox), c.API.DeleteSandbox(ctx, args.Sandbox)
}

func describeSandboxes(list []warren.Sandbox) (lines []string) {
	for _, sb := range list {
		lines = append(lines, describeSandbox(sb))
	}
	return lines
}

// describeSandbox leaves out its variables and rules, which may hold what a model shouldn't see.
func describeSandbox(sb warren.Sandbox) string {
	status := string(sb.Status)
	if sb.Paused {
		status = "paused"
	}
	line := fmt.Sprintf(
		"%s: %s, id %s, %d vCPU, %d MiB of memory, created %s",
		sb.Name, status, sb.ID, sb.VCPUs, sb.MemBytes>>20, sb.CreatedAt.Format(time.RFC3339))
	switch config := sb.ProxyConfig; {
	case config == nil:
	case config.Approvals:
		line += ", needs a person's approval to reach hosts outside its allow list"
	case config.AccessControl.AllowList != nil && len(config.AccessControl.AllowList) == 0:
		line += ", reaches no host"
	case len(config.AccessControl.AllowList)+len(config.AccessControl.DenyList) > 0:
		line += ", reaches only some hosts"
	}
	if sb.StatusMessage != "" {
		line += fmt.Sprintf(", note %.200q", sb.StatusMessage)
	}
	return line
}
