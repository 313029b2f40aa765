package control

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/vault"
	"github.com/warren-sandbox/warren/proxy/egress/credential"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
	"github.com/warren-sandbox/warren/sandbox"
)

// maxProxyConfigBytes bounds what every change to a sandbox writes again.
const maxProxyConfigBytes = 256 << 10

// egressRules says what the node's egress policy makes of a sandbox's network settings.
type egressRules interface {
	// Marked reports whether a sandbox, or what its disk came from, is marked as sensitive.
	Marked(sandbox.Record) bool
	UsesApprovals(sandbox.Record) bool
	RuleOfTwo(sandbox.Record) warren.RuleOfTwo
	CheckRuleOfTwo(sandbox.Record) error
}

// proxyConfigs checks the network settings of sandboxes, blueprints and interpreters, and seals their opaque values.
type proxyConfigs struct {
	vault *vault.Vault

	secrets *Secrets
}

// set checks a config, and replaces a sandbox's with it. Nil changes nothing.
func (p *proxyConfigs) set(caller Caller, sb *sandbox.Record, config *warren.ProxyConfig) error {
	if config == nil {
		return nil
	}
	config = catalog.CloneProxyConfig(config)
	if data, _ := json.Marshal(config); len(data) > maxProxyConfigBytes {
		return warren.Invalidf("proxy_config", "proxy_config may take %d KiB", maxProxyConfigBytes>>10)
	}
	if _, err := policy.NewAccess(config.AccessControl); err != nil {
		return err
	}
	if _, err := policy.NewNoProxy(config.NoProxy); err != nil {
		return err
	}
	if err := credential.Check(config); err != nil {
		return err
	}
	placeholders, _ := credential.Environment(config)
	if err := checkRunConfig(warren.RunConfig{EnvVars: placeholders}); err != nil {
		return warren.Invalidf("proxy_config.rules", "%w", err)
	}
	for slot := range credential.Slots(config) {
		if err := p.checkBindings(caller, slot); err != nil {
			return err
		}
	}
	return p.vault.Conceal(sb, config)
}

// checkBindings catches at once what would fail every request. Each is checked again as it is sent.
func (p *proxyConfigs) checkBindings(caller Caller, slot credential.Slot) error {
	if !slot.Enabled {
		return nil
	}
	for _, name := range credential.References(*slot.ProxyValue) {
		s, err := p.secrets.Get(caller, name)
		if err != nil {
			return warren.Invalidf(slot.Field+".value", "%w; store it with `warren secret set`", err)
		}
		if !slices.ContainsFunc(slot.Hosts, func(host string) bool { return policy.Covers(s.Hosts, host) }) &&
			!slices.ContainsFunc(s.Hosts, func(host string) bool { return policy.Covers(slot.Hosts, host) }) {
			return warren.Invalidf(slot.Field+".value",
				"secret %s is bound to %s, so it can't be sent to %s", name, strings.Join(s.Hosts, ", "), strings.Join(slot.Hosts, ", "))
		}
	}
	return nil
}

// inheritProxyConfig gives a new sandbox what its snapshot carries. Another user gets the
// limits and no credentials, so that a snapshot can neither lend its owner's nor ask for theirs.
func inheritProxyConfig(sb *sandbox.Record, snapshot catalog.Snapshot) {
	sb.ProxyConfig = limitsOf(snapshot.ProxyConfig)
	if snapshot.CreatedBy == sb.CreatedBy {
		sb.ProxyConfig, sb.Opaque = snapshot.ProxyConfig, snapshot.Opaque
	}
}

// limitsOf returns a config less its credentials.
func limitsOf(config *warren.ProxyConfig) *warren.ProxyConfig {
	if config == nil {
		return nil
	}
	return &warren.ProxyConfig{
		AccessControl: config.AccessControl,
		NoProxy:       config.NoProxy,
		Sensitive:     config.Sensitive,
		Approvals:     config.Approvals,
	}
}

// checkGuard keeps a key that can't approve from taking a copy of a sandbox out from under its approvals.
func checkGuard(caller Caller, snapshot catalog.Snapshot, config *warren.ProxyConfig) error {
	guard := snapshot.ProxyConfig
	if !caller.NoApprove || guard == nil || !guard.Approvals {
		return nil
	}
	if reflect.DeepEqual(config, guard) || reflect.DeepEqual(config, limitsOf(guard)) {
		return nil
	}
	return warren.Errorf(warren.ErrForbidden,
		"snapshot %q is of a sandbox that uses approvals, so only a key that can approve may use it with another proxy_config", snapshot.Name)
}
