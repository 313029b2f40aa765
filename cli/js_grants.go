package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

// grantFlags say what a new interpreter may do.
type grantFlags struct {
	cmd                           *cobra.Command
	network                       *networkFlags
	fetch, sandbox                bool
	ask                           []string
	grant                         warren.SandboxCapability
	limits                        warren.InterpreterLimits
	memory, output, sandboxMemory bytesize.Size
	time                          time.Duration
}

func withGrantFlags(cmd *cobra.Command) *grantFlags {
	f := &grantFlags{cmd: cmd, network: withNetworkFlags(cmd), memory: 64 << 20, output: 1 << 20}
	flags := cmd.Flags()
	flags.BoolVar(&f.fetch, "fetch", false, "let it send HTTP requests")
	flags.BoolVar(&f.sandbox, "sandbox", false, "let it create, run, fork and delete sandboxes")
	flags.StringSliceVar(&f.ask, "ask", nil, "have a person approve each call of `NAME`: fetch, sandbox or a tool (repeatable)")
	flags.IntVar(&f.grant.MaxSandboxes, "max-sandboxes", 8, "how many sandboxes it may have made at once")
	flags.StringArrayVar(&f.grant.Snapshots, "snapshot", nil, "a `snapshot` that it may create from, in place of the default (repeatable)")
	flags.StringArrayVar(&f.grant.Sandboxes, "lend", nil, "a `sandbox` of yours that it may run and fork (repeatable)")
	flags.IntVar(&f.grant.VCPUs, "sandbox-vcpus", 0, "the processors of each sandbox that it creates")
	flags.Var(&f.sandboxMemory, "sandbox-memory", "the memory of each sandbox that it creates")
	flags.Var(&f.memory, "max-memory", "the script's memory")
	flags.DurationVar(&f.time, "max-time", 5*time.Second, "how long an evaluation may run, not counting its waits")
	flags.IntVar(&f.limits.Calls, "max-calls", 256, "how many calls an evaluation may make")
	flags.IntVar(&f.limits.CallsInFlight, "max-in-flight", 32, "how many calls may be unanswered at once")
	flags.Var(&f.output, "max-output", "the most that a result, the console or a call may take")
	return f
}

func (f *grantFlags) create(ctx context.Context, c *client.Client, spec warren.InterpreterSpec) (i warren.Interpreter, err error) {
	if spec.ProxyConfig, err = f.network.applyTo(nil); err != nil {
		return i, err
	}
	if spec.Capabilities, err = f.capabilities(spec.Tools); err != nil {
		return i, err
	}
	if min(f.limits.Calls, f.limits.CallsInFlight, f.grant.MaxSandboxes) == 0 || f.time == 0 || f.memory == 0 || f.output == 0 {
		return i, errors.New("no --max flag can be 0")
	}
	if spec.ProxyConfig != nil && !f.fetch && !f.sandbox {
		return i, errors.New("the flags for its network need --fetch or --sandbox")
	}
	spec.Limits = f.limits
	spec.Limits.MemBytes = int64(f.memory)
	spec.Limits.RunningSeconds = f.time.Seconds()
	spec.Limits.OutputBytes = int(f.output)
	i, err = c.CreateInterpreter(ctx, spec)
	return i, f.network.report(warren.Sandbox{RuleOfTwo: i.RuleOfTwo}, err)
}

// capabilities also marks the tools that are to be asked about.
func (f *grantFlags) capabilities(tools []warren.Tool) (c warren.Capabilities, _ error) {
	if f.fetch {
		c.Fetch = &warren.FetchCapability{}
	}
	f.grant.MemBytes = int64(f.sandboxMemory)
	if f.sandbox {
		c.Sandbox = &f.grant
	}
	for _, name := range []string{"max-sandboxes", "snapshot", "lend", "sandbox-vcpus", "sandbox-memory"} {
		if f.cmd.Flags().Changed(name) && !f.sandbox {
			return c, fmt.Errorf("--%s needs --sandbox", name)
		}
	}
	for _, name := range f.ask {
		i := slices.IndexFunc(tools, func(t warren.Tool) bool { return t.Name == name })
		switch {
		case i >= 0:
			tools[i].NeedsApproval = true
		case name == "fetch" && f.fetch:
			c.Fetch.NeedsApproval = true
		case name == "sandbox" && f.sandbox:
			c.Sandbox.NeedsApproval = true
		default:
			return c, fmt.Errorf("--ask names %q, which isn't granted; "+
				"it takes fetch with --fetch, sandbox with --sandbox, or a tool's name", name)
		}
	}
	return c, nil
}

func readTools(path string) (tools []warren.Tool, err error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("--tools: %w", err)
	}
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(data, []byte(byteOrderMark))))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&tools)
	if err == nil && decoder.More() {
		err = errors.New("there is more after the list")
	}
	if err != nil {
		return nil, fmt.Errorf("%s must be a JSON list of tools, "+
			"each with a name and perhaps description, input_schema, output_schema and needs_approval: %w", path, err)
	}
	return tools, nil
}
