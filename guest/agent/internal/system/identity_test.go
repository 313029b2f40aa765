package system

import (
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestANewNameKeepsTheUsersHosts(t *testing.T) {
	edited := hosts("", "first") + "192.0.2.1 mine"
	testenv.Equal(t, "/etc/hosts", hosts(edited, "second"),
		"127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n192.0.2.1 mine\n127.0.1.1\tsecond # this sandbox\n")
}
