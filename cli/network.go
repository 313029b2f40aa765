package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cli/internal/proxyfile"
	"github.com/warren-sandbox/warren/client"
)

// networkFlags set parts of a proxy config.
type networkFlags struct {
	cmd                  *cobra.Command
	path                 string
	file                 *proxyfile.File
	allow, deny, noProxy []string
	sensitive, approvals bool
}

func withNetworkFlags(cmd *cobra.Command) *networkFlags {
	f := &networkFlags{cmd: cmd}
	flags := cmd.Flags()
	flags.StringVar(&f.path, "proxy-config", "", "take lists and credential rules from this YAML or JSON `file`")
	flags.StringArrayVar(&f.allow, "allow", nil,
		"let it reach only what is listed: `HOST[:PORT]`, *.domain, CIDR or ~regex; '' for nothing (repeatable)")
	flags.StringArrayVar(&f.deny, "deny", nil, "let it reach all but what is listed; '*' for no network (repeatable)")
	flags.StringArrayVar(&f.noProxy, "no-proxy", nil,
		"leave this allowed `HOST`'s TLS unopened, for a pinned or a client certificate (repeatable)")
	flags.BoolVar(&f.sensitive, "sensitive", false, "mark it as holding data that must not leak")
	flags.BoolVar(&f.approvals, "approvals", false, "hold what is outside its allow list until a person decides")
	cmd.MarkFlagsMutuallyExclusive("allow", "deny")
	return f
}

func (f *networkFlags) given() bool {
	return slices.ContainsFunc([]string{"proxy-config", "allow", "deny", "no-proxy", "sensitive", "approvals"}, f.cmd.Flags().Changed)
}

// applyTo returns a config with the flags laid over it, or nil if none was given.
func (f *networkFlags) applyTo(old *warren.ProxyConfig) (_ *warren.ProxyConfig, err error) {
	given := f.cmd.Flags().Changed
	if !f.given() {
		return nil, nil
	}
	config := *cmp.Or(old, &warren.ProxyConfig{})
	if given("proxy-config") {
		if f.file, err = proxyfile.Read(f.path); err != nil {
			return nil, err
		}
		config = f.file.Over(config)
	}
	// An unset variable in a script must not drop a sandbox's list.
	if given("deny") && len(entries(f.deny)) == 0 {
		return nil, warren.Errorf(warren.ErrInvalid, "--deny is empty; name a host, or drop a sandbox's list with `warren network --reset`")
	}
	if given("allow") || given("deny") {
		config.AccessControl = warren.AccessControl{AllowList: entries(f.allow), DenyList: entries(f.deny)}
		f.file = nil
	}
	if given("no-proxy") {
		config.NoProxy = entries(f.noProxy)
		f.file = nil
	}
	if given("sensitive") {
		config.Sensitive = f.sensitive
	}
	if given("approvals") {
		config.Approvals = f.approvals
	}
	return &config, nil
}

// entries splits at commas, but not inside a regular expression. It returns nil only for a flag that wasn't given.
func entries(values []string) []string {
	if values == nil {
		return nil
	}
	list := []string{}
	for _, value := range values {
		if strings.HasPrefix(value, "~") {
			list = append(list, value)
		} else if value != "" {
			list = append(list, strings.Split(value, ",")...)
		}
	}
	return list
}

// report takes the node's answer to a change. It prints any warning, and gives an error its place in the file.
func (f *networkFlags) report(sb warren.Sandbox, err error) error {
	if err == nil && sb.RuleOfTwo != nil && sb.RuleOfTwo.Warning != "" {
		f.cmd.PrintErrln("warren: warning:", sb.RuleOfTwo.Warning)
	}
	if f.file != nil {
		return f.file.Locate(err)
	}
	return err
}

func networkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "network SANDBOX", Short: "Show or change what a sandbox can reach, and its credentials",
		Long: "Show what a sandbox can reach. Flags change that at once, and end the connections\n" +
			"that are no longer allowed. --allow and --deny replace its list, and\n" +
			"--proxy-config the keys that its file has.",
		Example: "  warren network dev --allow 'example.com,*.example.com' --approvals\n  warren network dev --proxy-config proxy.yaml",
		Args:    arguments(1, 1), ValidArgsFunction: completing(1, sandboxNames),
	}
	f := withNetworkFlags(cmd)
	out := withOutput(cmd)
	reset := cmd.Flags().Bool("reset", false, "first drop its lists, rules and marks")
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		sb, err := c.Sandbox(ctx, args[0])
		if err != nil {
			return err
		}
		current := sb.ProxyConfig
		if *reset {
			current = &warren.ProxyConfig{}
		}
		config, err := f.applyTo(current)
		if config == nil && *reset {
			config = current
		}
		if err == nil && config != nil {
			sb, err = c.UpdateSandbox(ctx, sb.ID, client.SandboxUpdate{ProxyConfig: config})
		}
		if err := f.report(sb, err); err != nil {
			return err
		}
		shown := map[string]any{"proxy_config": sb.ProxyConfig, "rule_of_two": sb.RuleOfTwo}
		return out.value(shown, printable(describeNetwork(sb), '\n'))
	})
	return cmd
}

func describeNetwork(sb warren.Sandbox) string {
	config := cmp.Or(sb.ProxyConfig, &warren.ProxyConfig{})
	two := cmp.Or(sb.RuleOfTwo, &warren.RuleOfTwo{})
	var lines []string
	line := func(label, text string) { lines = append(lines, fmt.Sprintf("%-20s%s", label+":", text)) }
	yes := map[bool]string{true: "yes", false: "no"}
	if list := config.AccessControl.AllowList; list != nil {
		line("Allow list", cmp.Or(strings.Join(list, ", "), "empty, so nothing is allowed"))
	}
	if list := config.AccessControl.DenyList; len(list) > 0 {
		line("Deny list", strings.Join(list, ", "))
	}
	if len(config.NoProxy) > 0 {
		line("Unopened TLS", strings.Join(config.NoProxy, ", "))
	}
	for _, r := range config.Rules {
		hosts := strings.Join(r.MatchHosts, ", ")
		if hosts == "" {
			hosts = strings.ToUpper(string(r.Type))
		}
		text := fmt.Sprintf("%s, for %s", r.Name, hosts)
		if r.Enabled != nil && !*r.Enabled {
			text += " (disabled)"
		}
		line("Rule", text)
	}
	for _, callback := range config.Callbacks {
		line("Callback", fmt.Sprintf("%s, for %s", callback.URL, strings.Join(callback.MatchHosts, ", ")))
	}
	line("Sensitive data", yes[two.SensitiveData])
	line("Open access", yes[two.OpenAccess])
	line("Person in the loop", yes[!two.NoPersonInLoop])
	return strings.Join(lines, "\n")
}
