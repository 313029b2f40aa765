package policy

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/warren-sandbox/warren"
)

// Every connection is compared with every entry.
const (
	maxEntries    = 1000
	maxRegexes    = 32
	maxEntryBytes = 512
)

// Refusal is why a connection or a request is not let out.
type Refusal struct {
	// Rule names what refused.
	Rule string
	Why  string
	// Approval is the id of the approval that it waits for, or that denied it.
	Approval string
}

func (r *Refusal) Error() string { return fmt.Sprintf("%s (rule: %s)", r.Why, r.Rule) }

// Refuse returns a [Refusal].
func Refuse(rule, format string, args ...any) *Refusal {
	return &Refusal{Rule: rule, Why: fmt.Sprintf(format, args...)}
}

// entry is one line of a list. It has one of pattern, regex and prefix.
type entry struct {
	text    string
	pattern string
	// apex makes a pattern like *.example.com match example.com too.
	apex   bool
	regex  *regexp.Regexp
	prefix netip.Prefix
	// port is zero for all.
	port uint16
}

func parseEntry(text string) (e entry, err error) {
	e.text = strings.TrimSpace(text)
	host := e.text
	if len(host) > maxEntryBytes {
		return e, fmt.Errorf("it is over %d bytes", maxEntryBytes)
	}
	if source, ok := strings.CutPrefix(host, "~"); ok {
		// Alone first, so that it can't close the group around it.
		if _, err := regexp.Compile(source); err != nil {
			return e, err
		}
		e.regex, err = regexp.Compile(`(?i)^(?:` + source + `)$`)
		return e, err
	}
	if prefix, err := netip.ParsePrefix(host); err == nil {
		e.prefix = prefix.Masked()
		return e, nil
	}
	if before, _, ranged := strings.Cut(host, "/"); ranged && net.ParseIP(before) != nil {
		return e, errors.New("a range is like 203.0.113.0/24, with no port")
	}
	if name, port, err := net.SplitHostPort(host); err == nil && !strings.Contains(host, "/") {
		number, err := strconv.ParseUint(port, 10, 16)
		if err != nil || number == 0 {
			return e, errors.New("a port is from 1 to 65535")
		}
		host, e.port = name, uint16(number)
	}
	if addr, err := netip.ParseAddr(host); err == nil {
		e.prefix, err = addr.Unmap().Prefix(addr.Unmap().BitLen())
		return e, err
	}
	e.pattern = host
	if host != "*" {
		e.pattern, err = parsePattern(host)
	}
	return e, err
}

// matches reports whether the entry takes in a target. addr is valid if the target's host is an address.
func (e entry) matches(t Target, addr netip.Addr) bool {
	switch {
	case e.port != 0 && e.port != t.Port:
		return false
	case addr.IsValid() || e.prefix.IsValid():
		return e.prefix.Contains(addr)
	case e.regex != nil:
		return e.regex.MatchString(t.Host)
	}
	return covers(e.pattern, t.Host) || e.apex && e.pattern == "*."+t.Host
}

// Access is a sandbox's allow list or deny list.
type Access struct {
	// listed says that there is an allow list, which may be empty.
	listed      bool
	allow, deny []entry
}

// NewAccess parses the lists.
func NewAccess(lists warren.AccessControl) (a Access, err error) {
	a.listed = lists.AllowList != nil
	if a.listed && len(lists.DenyList) > 0 {
		return a, warren.Invalidf("proxy_config.access_control",
			"access_control takes allow_list or deny_list, not both; "+
				"an allow list refuses all else, even an empty one, so leave one of them out")
	}
	if a.allow, err = parseList("access_control.allow_list", lists.AllowList, parseEntry); err != nil {
		return a, err
	}
	a.deny, err = parseList("access_control.deny_list", lists.DenyList, parseEntry)
	return a, err
}

// parseList reads the list at a path in a proxy config.
func parseList(path string, list []string, parse func(string) (entry, error)) (entries []entry, err error) {
	field := "proxy_config." + path
	name := strings.TrimPrefix(path, "access_control.")
	regexes := 0
	for i, text := range list {
		e, err := parse(text)
		if err != nil {
			return nil, warren.Invalidf(fmt.Sprintf("%s.%d", field, i), "%s has %.100q: %w", name, text, err)
		}
		if e.regex != nil {
			regexes++
		}
		entries = append(entries, e)
		if i == maxEntries || regexes > maxRegexes {
			return nil, warren.Invalidf(field,
				"%s may have %d entries, of which %d may be regular expressions", name, maxEntries, maxRegexes)
		}
	}
	return entries, nil
}

func find(list []entry, t Target, addr netip.Addr) (text string, found bool) {
	for _, e := range list {
		if e.matches(t, addr) {
			return e.text, true
		}
	}
	return "", false
}

// Judge returns nil for a target that is allowed. With approvals, only those in the
// allow list are, and ask says that a person may overrule the refusal.
func (a Access) Judge(t Target, approvals bool) (_ *Refusal, ask bool) {
	addr, _ := netip.ParseAddr(t.Host)
	if text, denied := find(a.deny, t, addr); denied {
		return Refuse("deny_list "+text, "%s is in the sandbox's deny list", t), false
	}
	_, listed := find(a.allow, t, addr)
	switch {
	case listed:
		return nil, false
	case addr.IsValid():
		// A sandbox that is denied every name is cut off, so no approval opens an address either.
		if slices.ContainsFunc(a.deny, func(e entry) bool { return e.pattern == "*" && (e.port == 0 || e.port == t.Port) }) {
			approvals = false
		}
		// It would get round every entry that is a name.
		const why = "%s is an IP address, and not in the sandbox's allow list; connect by name, or list it"
		return Refuse("literal_address", why, t), approvals
	case a.listed || approvals:
		return Refuse("allow_list", "%s is not in the sandbox's allow list", t), approvals
	}
	return nil, false
}

// Confines reports whether only some names may be reached on a port: those of an allow list, or those that a person approves.
func (a Access) Confines(port uint16, approvals bool) bool {
	everyName := slices.ContainsFunc(a.allow, func(e entry) bool { return e.pattern == "*" && (e.port == 0 || e.port == port) })
	return (a.listed || approvals) && !everyName
}

// JudgeAddress applies the deny list's addresses to the one that a name led to.
func (a Access) JudgeAddress(to netip.AddrPort) *Refusal {
	if text, denied := find(a.deny, Target{Port: to.Port()}, embedded(to.Addr())); denied {
		return Refuse("deny_list "+text, "it leads to an address in the sandbox's deny list")
	}
	return nil
}
