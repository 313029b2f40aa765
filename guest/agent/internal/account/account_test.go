package account

import (
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestUsersResolveAsInAContainer(t *testing.T) {
	users := [][]string{{"broken"}, {"app", "x", "1000", "100", "", "/home/app", "/bin/sh"}}
	groups := [][]string{{""}, {"staff", "x", "50", "other,app"}, {"users", "x", "100", "app"}}
	for spec, want := range map[string]Account{
		"":          {Name: "root", Home: "/", Groups: []uint32{0}},
		"root:root": {Name: "root", Home: "/", Groups: []uint32{0}},
		"app":       {Name: "app", Home: "/home/app", Shell: "/bin/sh", UID: 1000, GID: 100, Groups: []uint32{100, 50}},
		"1000":      {Name: "app", Home: "/home/app", Shell: "/bin/sh", UID: 1000, GID: 100, Groups: []uint32{100, 50}},
		"app:staff": {Name: "app", Home: "/home/app", Shell: "/bin/sh", UID: 1000, GID: 50, Groups: []uint32{50}},
		"7:8":       {Home: "/", UID: 7, GID: 8, Groups: []uint32{8}},
	} {
		got, err := find(spec, users, groups)
		testenv.Must(t, err)
		testenv.Equal(t, spec, got, want)
	}
	for spec, says := range map[string]string{"ghost": "no user", "broken": "no user", "4294967295": "no user", "app:ghosts": "no group"} {
		_, err := find(spec, users, groups)
		testenv.Fails(t, err, nil, says)
	}
}
