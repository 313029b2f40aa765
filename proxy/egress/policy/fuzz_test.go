package policy

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func FuzzEntry(f *testing.F) {
	for _, entry := range []string{"*.example.com:443", "bücher.test", `~api-\d+\.example\.com`, "203.0.113.0/24", "[::1]:443", "*"} {
		f.Add(entry, "API-1.example.com.")
	}
	f.Add("*", "0x7f.1")
	f.Fuzz(func(t *testing.T, entry, host string) {
		allowing, err := NewAccess(warren.AccessControl{AllowList: []string{entry}})
		name, ok := Name(host)
		if err != nil || !ok {
			return
		}
		again, ok := Name(name)
		if _, err := netip.ParseAddr(name); err == nil || !ok || again != name || strings.ContainsAny(name, "*:/@% \r\n") {
			t.Fatalf("%q passes as a name", name)
		}
		denying, err := NewAccess(warren.AccessControl{DenyList: []string{entry}})
		testenv.Must(t, err)
		unlisted, _ := allowing.Judge(Target{name, 443}, false)
		denied, _ := denying.Judge(Target{name, 443}, false)
		testenv.Equal(t, "the entry denies what it would allow", denied != nil, unlisted == nil)
	})
}
