package e2b

import (
	"math"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/guest/jupyter"
	"github.com/warren-sandbox/warren/sandbox"
)

const (
	// allTraffic in denyOut stands for every destination.
	allTraffic    = "0.0.0.0/0"
	maxHTTPSPorts = 64
)

var hostMask = regexp.MustCompile(`^([\w.-]|\$\{PORT\}){1,253}(:(\d{1,5}|\$\{PORT\}))?$`)

// network is a sandbox's, in a create and in its detail.
type network struct {
	egress
	AllowPublicTraffic   *bool  `json:"allowPublicTraffic,omitempty"`
	ExposeLocalhostPorts *bool  `json:"exposeLocalhostPorts,omitempty"`
	MaskRequestHost      string `json:"maskRequestHost,omitempty"`
	HTTPSPorts           []int  `json:"httpsPorts,omitempty"`
}

// egress is the part that an update replaces.
type egress struct {
	AllowOut    []string       `json:"allowOut,omitempty"`
	DenyOut     []string       `json:"denyOut,omitempty"`
	Rules       rules          `json:"rules,omitempty"`
	DNSServers  []string       `json:"dnsServers,omitempty"`
	EgressProxy map[string]any `json:"egressProxy,omitempty"`
}

func (n network) exposure() (*control.Exposure, error) {
	isNoServer := func(port int) bool {
		return port < 1 || port > math.MaxUint16 || port == daemonPort || port == jupyter.Port
	}
	switch {
	case !valueOr(n.ExposeLocalhostPorts, true):
		return nil, unsupported("network.exposeLocalhostPorts", "every port is reached on loopback, so set allowPublicTraffic to false")
	case n.MaskRequestHost != "" && !hostMask.MatchString(n.MaskRequestHost):
		return nil, warren.Invalidf("network.maskRequestHost", "network.maskRequestHost must be a host, like localhost:${PORT}")
	case len(n.HTTPSPorts) > maxHTTPSPorts || slices.ContainsFunc(n.HTTPSPorts, isNoServer):
		return nil, warren.Invalidf("network.httpsPorts",
			"network.httpsPorts may have %d ports, from 1 to 65535 but not %d or %d", maxHTTPSPorts, daemonPort, jupyter.Port)
	}
	e := &control.Exposure{Public: n.AllowPublicTraffic}
	if n.MaskRequestHost != "" || len(n.HTTPSPorts) > 0 {
		e.Ports = &sandbox.Ports{Host: n.MaskRequestHost, HTTPS: n.HTTPSPorts}
	}
	return e, nil
}

// from returns the config of a new sandbox, or nil if that is its template's. The template's lists stay unless others are asked for.
func (e egress) from(template *warren.ProxyConfig, internet bool, nameSecret secretNamer) (*warren.ProxyConfig, error) {
	hasLists := !internet || len(e.AllowOut)+len(e.DenyOut) > 0
	if !hasLists && len(e.Rules)+len(e.DNSServers)+len(e.EgressProxy) == 0 {
		return nil, nil
	}
	config, err := e.over(template, internet, nameSecret)
	if err == nil && !hasLists && template != nil {
		config.AccessControl = template.AccessControl
	}
	return config, err
}

// over returns a config, which may be nil, with its lists and its rules for E2B replaced. What E2B can't say stays.
func (e egress) over(old *warren.ProxyConfig, internet bool, nameSecret secretNamer) (_ *warren.ProxyConfig, err error) {
	switch {
	case len(e.DNSServers) > 0:
		return nil, unsupported("network.dnsServers", "the node answers every query, and needs no rule for that")
	case len(e.EgressProxy) > 0:
		return nil, unsupported("network.egressProxy", "the node's operator can set --egress-proxy")
	}
	config := valueOr(old, warren.ProxyConfig{})
	config.AccessControl, err = e.lists(internet)
	if err != nil {
		return nil, err
	}
	if config.Approvals {
		config.AccessControl = underApprovals(config.AccessControl, e.AllowOut)
	}
	own, err := e.Rules.translate(nameSecret)
	config.Rules = append(own, slices.DeleteFunc(slices.Clone(config.Rules), isTranslated)...)
	return &config, err
}

// underApprovals corrects lists for a sandbox in which a person is asked about whatever they leave out.
func underApprovals(lists warren.AccessControl, allowOut []string) warren.AccessControl {
	switch {
	case lists.AllowList == nil:
		return lists
	case len(allowOut) == 0:
		return warren.AccessControl{DenyList: []string{"*"}}
	}
	return warren.AccessControl{AllowList: allowOut}
}

// lists has the same effect as allowOut over denyOut, or it is refused.
func (e egress) lists(internet bool) (lists warren.AccessControl, _ error) {
	for _, entry := range e.DenyOut {
		denied, isRange := parseRange(entry)
		if !isRange {
			return lists, warren.Invalidf("network.denyOut", "network.denyOut takes addresses and ranges, and not %.100q", entry)
		}
		internet = internet && (denied.Bits() > 0 || denied.Addr().Is6())
	}
	named, everything := false, false
	for _, entry := range e.AllowOut {
		allowed, isRange := parseRange(entry)
		named = named || !isRange
		everything = everything || isRange && allowed.Bits() == 0 && allowed.Addr().Is4()
	}
	switch {
	case !internet && !everything:
		lists.AllowList = append([]string{}, e.AllowOut...)
	case len(e.AllowOut) == 0:
		lists.DenyList = e.DenyOut
	case len(e.DenyOut) > 0 && !everything:
		return lists, unsupported("network.allowOut with a denyOut that lacks "+allTraffic, "deny everything, or leave allowOut out")
	case named && !everything:
		return lists, warren.Invalidf("network.allowOut",
			"a name in network.allowOut limits nothing unless denyOut has %s; add that, or leave the name out", allTraffic)
	default:
		// Every name is allowed by default, but an address only if it is listed.
		lists.AllowList = append([]string{"*"}, e.AllowOut...)
	}
	return lists, nil
}

func parseRange(text string) (_ netip.Prefix, ok bool) {
	text = strings.TrimSpace(text)
	if addr, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(addr, addr.BitLen()), addr.Zone() == ""
	}
	prefix, err := netip.ParsePrefix(text)
	return prefix, err == nil
}

func networkOf(sb control.Addressed) network {
	n := network{AllowPublicTraffic: &sb.PublicPorts, MaskRequestHost: sb.Ports.Host, HTTPSPorts: sb.Ports.HTTPS}
	config := valueOr(sb.ProxyConfig, warren.ProxyConfig{})
	n.Rules = rulesOf(config.Rules)
	switch lists := config.AccessControl; {
	case slices.Contains(lists.AllowList, "*"):
		n.AllowOut = slices.DeleteFunc(slices.Clone(lists.AllowList), func(entry string) bool { return entry == "*" })
	case lists.AllowList != nil, slices.Contains(lists.DenyList, "*"):
		n.AllowOut, n.DenyOut = lists.AllowList, []string{allTraffic}
	default:
		n.DenyOut = lists.DenyList
	}
	return n
}
