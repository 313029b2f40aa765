package outbound

import (
	"fmt"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/proxy/egress/credential"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
	"github.com/warren-sandbox/warren/sandbox"
)

// Mode says what a node does about a sandbox that has all three of [warren.RuleOfTwo].
type Mode string

// The modes.
const (
	Off     Mode = "off"
	Warn    Mode = "warn"
	Enforce Mode = "enforce"
)

// Set makes it a flag's value.
func (m *Mode) Set(text string) error {
	*m = Mode(text)
	if *m != Off && *m != Warn && *m != Enforce {
		return fmt.Errorf("use %s, %s or %s", Off, Warn, Enforce)
	}
	return nil
}

func (m *Mode) String() string { return string(*m) }

// Type names it in a flag's help.
func (*Mode) Type() string { return "mode" }

const (
	ruleOfTwo = "rule_of_two"
	enforced  = "the node enforces the rule of two, and "
)

// breach says what is wrong with a sandbox that has all three, and the way out.
func breach(access policy.Access) string {
	const all = "the sandbox has sensitive data, open access and no person in the loop; "
	if entry := access.WideEntry(); entry != "" {
		return all + fmt.Sprintf("anyone can get a host under %q in its allow_list, so list the hosts themselves", entry)
	}
	return all + "give it an allow_list of hosts that you know, or set approvals for a person to decide"
}

func allThree(r warren.RuleOfTwo) bool { return r.SensitiveData && r.OpenAccess && r.NoPersonInLoop }

// Marked reports whether a sandbox, what its disk came from, or one of its volumes is marked as sensitive.
func (ep *EgressPolicy) Marked(sb sandbox.Record) bool { return ep.cfg.Catalog.Marked(sb) }

func accessOf(sb sandbox.Record) (access policy.Access) {
	if sb.ProxyConfig != nil {
		access, _ = policy.NewAccess(sb.ProxyConfig.AccessControl)
	}
	return access
}

func (ep *EgressPolicy) properties(sb sandbox.Record, access policy.Access) warren.RuleOfTwo {
	hasBucket := sb.Mounts != nil && sb.Mounts.Auth != (warren.MountAuth{})
	return warren.RuleOfTwo{
		SensitiveData: credential.Any(sb.ProxyConfig) || hasBucket || ep.Marked(sb),
		OpenAccess:    access.Open() && !ep.cfg.NoEgress,
		// Nobody is asked about what the allow list has.
		NoPersonInLoop: sb.ProxyConfig == nil || !sb.ProxyConfig.Approvals || access.WideEntry() != "",
	}
}

// RuleOfTwo says which of the three a sandbox has.
func (ep *EgressPolicy) RuleOfTwo(sb sandbox.Record) warren.RuleOfTwo {
	access := accessOf(sb)
	r := ep.properties(sb, access)
	switch {
	case !allThree(r) || ep.cfg.RuleOfTwo == Off:
	case ep.cfg.RuleOfTwo != Enforce:
		r.Warning = breach(access)
	case access.WideEntry() != "":
		r.OpenAccess, r.Warning = false, "its connections are refused, as "+enforced+breach(access)
	default:
		r.NoPersonInLoop = false
		r.Warning = "the node enforces the rule of two, so whatever is outside the sandbox's allow list waits for approval"
	}
	return r
}

// UsesApprovals reports whether a person decides on what is outside a sandbox's allow list.
func (ep *EgressPolicy) UsesApprovals(sb sandbox.Record) bool {
	return sb.ProxyConfig != nil && sb.ProxyConfig.Approvals || !ep.RuleOfTwo(sb).NoPersonInLoop
}

// CheckRuleOfTwo refuses a sandbox that the node would not run as it is set.
func (ep *EgressPolicy) CheckRuleOfTwo(sb sandbox.Record) error {
	if access := accessOf(sb); ep.cfg.RuleOfTwo == Enforce && allThree(ep.properties(sb, access)) {
		return warren.Invalidf("proxy_config", "%s", enforced+breach(access))
	}
	return nil
}
