package names

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/miekg/dns"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestFormatVersion1OpensWholeLessATornLine(t *testing.T) {
	path := filepath.Join(t.TempDir(), "names")
	testenv.Must(t, os.WriteFile(path, []byte("warren names 1\n198.18.0.1 a.test\n198.18.0.2 b.test\n198.18.0.3 a.test\n198.18.0.4 torn.te"), 0o600))
	table := Open(path)
	_, _, err := table.Address("c.test")
	testenv.Must(t, err)
	data, err := os.ReadFile(path)
	testenv.Must(t, err)
	testenv.Equal(t, "the file", string(data), "warren names 1\n198.18.0.2 b.test\n198.18.0.3 a.test\n198.18.0.4 c.test\n")

	testenv.Must(t, os.WriteFile(path, []byte("warren names 2\n"), 0o600))
	_, _, err = Open(path).Address("a.test")
	testenv.Fails(t, err, nil, "later release")
}

func TestAnAddressNeverComesToMeanAnotherNameWhileItIsInUse(t *testing.T) {
	path, random := filepath.Join(t.TempDir(), "names"), rand.New(rand.NewPCG(1, 2))
	table, given := Open(path), map[netip.Addr]string{}
	busy, _, err := table.Address("busy.test")
	testenv.Must(t, err)
	for i := range 4 * Capacity {
		name := fmt.Sprint("n", random.IntN(3*Capacity), ".test")
		addr, _, err := table.Address(name)
		testenv.Must(t, err)
		if old, ok := given[addr]; ok && old != name || !Range.Contains(addr) {
			t.Fatalf("%s went to %s, and then to %s", addr, old, name)
		}
		given[addr] = name
		if i%3000 == 2999 {
			table = Open(path)
		}
		if got, _ := table.Name(addr); got != name {
			t.Fatalf("%s is %q, want %s", addr, got, name)
		}
		if got, _ := table.Name(busy); got != "busy.test" {
			t.Fatalf("after %d names, the one in use is %q", i, got)
		}
	}
	data, err := os.ReadFile(path)
	testenv.Must(t, err)
	if lines := strings.Count(string(data), "\n"); lines > 2*Capacity+1 || table.order.Len() != Capacity {
		t.Errorf("the file has %d lines, and the table %d names", lines, table.order.Len())
	}
}

func TestOnlyAddressesAreAnswered(t *testing.T) {
	s := NewServer(filepath.Join(t.TempDir(), "names"))
	for _, c := range []struct {
		name string
		kind uint16
		want string
	}{
		{"ExAmple.test.", dns.TypeA, "NOERROR [ExAmple.test.\t300\tIN\tA\t198.18.0.1]"},
		{"1.0.18.198.in-addr.arpa.", dns.TypePTR, "NOERROR [1.0.18.198.in-addr.arpa.\t300\tIN\tPTR\texample.test.]"},
		{"1.113.0.203.in-addr.arpa.", dns.TypePTR, "NXDOMAIN []"},
		{"example.test.", dns.TypeAAAA, "NOERROR []"}, {"example.test.", dns.TypeTXT, "NOERROR []"},
		{"2130706433.", dns.TypeA, "NXDOMAIN []"}, {`a\.b\010.test.`, dns.TypeA, "NXDOMAIN []"},
		{"app.localhost.", dns.TypeA, "NOERROR [app.localhost.\t300\tIN\tA\t127.0.0.1]"},
	} {
		query, err := new(dns.Msg).SetQuestion(c.name, c.kind).Pack()
		testenv.Must(t, err)
		var reply dns.Msg
		testenv.Must(t, reply.Unpack(s.answer(t.Context(), query)))
		testenv.Equal(t, c.name, fmt.Sprint(dns.RcodeToString[reply.Rcode], " ", reply.Answer), c.want)
	}
	testenv.Equal(t, "the answer to noise", s.answer(t.Context(), []byte("noise")), nil)
}
