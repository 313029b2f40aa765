package names

import (
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/miekg/dns"
	"golang.org/x/time/rate"

	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

func FuzzQuery(f *testing.F) {
	for name, kind := range map[string]uint16{"ExAmple.test.": dns.TypeA, "1.0.18.198.in-addr.arpa.": dns.TypePTR, `a\010b.test.`: dns.TypeA, "a.localhost.": dns.TypeA} {
		query, err := new(dns.Msg).SetQuestion(name, kind).SetEdns0(maxQuery, false).Pack()
		testenv.Must(f, err)
		f.Add(query)
	}
	s := Server{Open(filepath.Join(f.TempDir(), "names")), rate.NewLimiter(rate.Inf, 0)}
	f.Fuzz(func(t *testing.T, query []byte) {
		packet := s.answer(t.Context(), query)
		if packet == nil {
			return
		}
		var reply dns.Msg
		testenv.Must(t, reply.Unpack(packet))
		if !reply.Response || string(packet[:2]) != string(query[:2]) || len(packet) > maxQuery {
			t.Fatalf("got the reply %v", &reply)
		}
		for _, record := range reply.Answer {
			if a, ok := record.(*dns.A); ok && !a.A.IsLoopback() {
				addr, _ := netip.AddrFromSlice(a.A.To4())
				asked, _ := policy.Name(reply.Question[0].Name)
				name, known := s.Name(addr)
				testenv.Equal(t, "what the address stands for", []any{name, known, Range.Contains(addr)}, []any{asked, true, true})
			}
		}
	})
}

func FuzzTable(f *testing.F) {
	f.Add(header + "198.18.0.1 a.test\n198.19.255.254 B.test.\n198.18.0.1 c.test\n203.0.113.1 out.test\n198.18.0.4 torn")
	path := filepath.Join(f.TempDir(), "names")
	f.Fuzz(func(t *testing.T, file string) {
		testenv.Must(t, os.WriteFile(path, []byte(file), 0o600))
		table := Open(path)
		if _, fresh, err := table.Address("new.test"); err != nil || !fresh {
			return
		}
		again := Open(path)
		for addr, e := range table.byAddr {
			name, _ := again.Name(addr)
			if p := e.Value.(pair); name != p.name || table.byName[name] != e || !Range.Contains(addr) {
				t.Errorf("%s stands for %q, and once stored for %q", addr, p.name, name)
			}
		}
	})
}
