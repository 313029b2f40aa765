package policy

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func allowing(t *testing.T, entries ...string) Access {
	t.Helper()
	a, err := NewAccess(warren.AccessControl{AllowList: entries})
	testenv.Must(t, err)
	return a
}

func TestAnEntryMatchesWhatItNamesAndNoMore(t *testing.T) {
	for entry, cases := range map[string]map[Target]bool{
		"Example.COM.":       {{"example.com", 22}: true, {"a.example.com", 22}: false, {"notexample.com", 22}: false},
		"example.com:443":    {{"example.com", 443}: true, {"example.com", 80}: false},
		"*.example.com":      {{"a.b.example.com", 1}: true, {"example.com", 1}: false, {"aexample.com", 1}: false, {"a.example.com.evil.test", 1}: false},
		"*:443":              {{"anything.test", 443}: true, {"anything.test", 80}: false, {"203.0.113.1", 443}: false},
		`~a|b\.example\.com`: {{"b.example.com", 1}: true, {"a", 1}: true, {"a.evil.test", 1}: false, {"xb.example.com", 1}: false},
		"~.*":                {{"203.0.113.1", 1}: false},
		"203.0.113.1:22":     {{"203.0.113.1", 22}: true, {"203.0.113.1", 23}: false},
		"203.0.113.0/24":     {{"203.0.113.9", 1}: true, {"203.0.114.9", 1}: false, {"example.com", 1}: false},
		"bücher.example":     {{"xn--bcher-kva.example", 1}: true},
	} {
		for target, want := range cases {
			refusal, _ := allowing(t, entry).Judge(target, false)
			testenv.Equal(t, entry+" allows "+target.String(), refusal == nil, want)
		}
	}
}

func TestARefusalNamesItsRuleAndOnlyTheUnlistedCanBeApproved(t *testing.T) {
	a, err := NewAccess(warren.AccessControl{DenyList: []string{"*.evil.test", "203.0.113.0/24"}})
	testenv.Must(t, err)
	verdict := func(host string, approvals bool) []any {
		refusal, ask := a.Judge(Target{host, 443}, approvals)
		if refusal == nil {
			return nil
		}
		return []any{refusal.Rule, ask}
	}
	testenv.Equal(t, "by default", [][]any{verdict("good.test", false), verdict("a.evil.test", false), verdict("198.51.100.1", false)},
		[][]any{nil, {"deny_list *.evil.test", false}, {"literal_address", false}})
	testenv.Equal(t, "with approvals", [][]any{verdict("good.test", true), verdict("a.evil.test", true), verdict("198.51.100.1", true), verdict("203.0.113.1", true)},
		[][]any{{"allow_list", true}, {"deny_list *.evil.test", false}, {"literal_address", true}, {"deny_list 203.0.113.0/24", false}})
	for address, denied := range map[string]bool{"203.0.113.1:1": true, "[::ffff:203.0.113.1]:1": true, "[64:ff9b::cb00:7101]:1": true, "198.51.100.1:1": false} {
		testenv.Equal(t, "a name that leads to "+address, a.JudgeAddress(netip.MustParseAddrPort(address)) != nil, denied)
	}
}

func TestABadEntrySaysWhatIsWrong(t *testing.T) {
	for entry, says := range map[string]string{
		"": "not a host name", "https://example.com": "no scheme", "example.com/v1": "no scheme or path", "a.*.com": "only come first", "*example.com": "only come first",
		"example.com:0": "from 1 to 65535", "example.com:https": "from 1 to 65535", "10.0.0.0/8:80": "no port", "10.0.0.0/33": "a range is like", "~(": "missing closing",
		"~a)|(.*": "unexpected )", "127.1": "not a host name", "0x7f000001": "not a host name", "a b": "not a host name", strings.Repeat("a", 600): "over 512",
	} {
		_, err := NewAccess(warren.AccessControl{DenyList: []string{"fine.test", entry}})
		testenv.Fails(t, err, warren.ErrInvalid, "deny_list has", says)
	}
	_, err := NewAccess(warren.AccessControl{AllowList: []string{"a"}, DenyList: []string{"b"}})
	testenv.Fails(t, err, warren.ErrInvalid, "not both")
	for host, says := range map[string]string{"*": "only come first", "*.com": "anyone can register", "*.co.uk": "anyone can register", "a.test:443": "without its port", "203.0.113.1": "not a host name"} {
		_, err := CredentialHost(host)
		testenv.Fails(t, err, nil, says)
	}
}

func TestOnlyPublicAddressesMayBeDialledUnlessARangeIsOpened(t *testing.T) {
	own := netip.MustParseAddr("198.51.100.7")
	rule := Addresses{Opened: []netip.Prefix{netip.MustParsePrefix("10.1.0.0/16")}, Own: func(addr netip.Addr) bool { return addr == own }}
	for says, addresses := range map[string]string{
		"metadata":        "169.254.169.254 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe 100.100.100.200 168.63.129.16 fd00:ec2::254",
		"loopback":        "127.0.0.1 127.255.0.9 ::1 ::ffff:127.0.0.1",
		"link-local":      "169.254.0.1 fe80::1 fe80::1%eth0",
		"private":         "10.0.0.1 10.2.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1 fc00::1",
		"reserved":        "0.0.0.0 0.1.2.3 :: ::127.0.0.1 192.0.0.2 198.18.0.1 224.0.0.1 255.255.255.255 ff02::1 fec0::1 2002:7f00:1::1 2001::1 64:ff9b:1::1",
		"the node itself": "198.51.100.7 ::ffff:198.51.100.7",
		"":                "203.0.113.1 172.32.0.1 100.128.0.1 2001:db8::1 64:ff9b::cb00:7101 10.1.2.3 ::ffff:10.1.2.3",
	} {
		for address := range strings.FieldsSeq(addresses) {
			if refusal := rule.Judge(netip.MustParseAddr(address)); (refusal == nil) != (says == "") || refusal != nil && !strings.Contains(refusal.Why, says) {
				t.Errorf("%s: got %v, want %q", address, refusal, says)
			}
		}
	}
}

func TestAccessIsOpenIfAStrangerCouldGetAListedName(t *testing.T) {
	for open, entries := range map[bool]string{
		true:  `* *:443 *.com *.co.uk *.github.io *.amazonaws.com *.core.windows.net *.s3.amazonaws.com 0.0.0.0/0 ~.* ~.*\.com ~.*example\.com ~a\.example\.com|.* ~.*\.example\.(com|[a-z]+) ~.*.example.com`,
		false: `example.com *.example.com:443 203.0.113.0/24 10.0.0.0/8 ~.*\.example\.com ~^(a|bb)\.example\.(com|org)$ ~(www\.)?example\.com ~[a-z]+-api\.example\.com`,
	} {
		for entry := range strings.FieldsSeq(entries) {
			testenv.Equal(t, entry+" is open", allowing(t, "fine.test", entry).Open(), open)
		}
	}
	closed, err := NewAccess(warren.AccessControl{DenyList: []string{"*"}})
	testenv.Must(t, err)
	testenv.Equal(t, "no list, and a deny list of all", []bool{Access{}.Open(), closed.Open()}, []bool{true, false})
}

func TestNoApprovalOpensAnAddressOnceEveryNameIsDenied(t *testing.T) {
	for list, asks := range map[string]bool{"*": false, "example.com": true, "*:22": true} {
		access, err := NewAccess(warren.AccessControl{DenyList: []string{list}})
		testenv.Must(t, err)
		refusal, ask := access.Judge(Target{Host: "203.0.113.7", Port: 443}, true)
		testenv.Equal(t, "refused and asked, under "+list, []bool{refusal != nil, ask}, []bool{true, asks})
	}
}
