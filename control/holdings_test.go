package control

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestAUserAtALimitIsRefusedAndOthersAreNot(t *testing.T) {
	rows := func(count int, owner string) string {
		var list strings.Builder
		for i := range count {
			fmt.Fprintf(&list, `,{"id":"%d",%q:"full"}`, i, owner)
		}
		return list.String()[1:]
	}
	dir, ctx := filepath.Join(t.TempDir(), "catalog"), t.Context()
	_, err := catalog.Rebuild(dir, "n", fmt.Appendf(nil, `{"version":6,"keys":[%s],"registries":[%s],"snapshots":[%s]}`,
		rows(maxKeys, "user"), rows(maxRegistries, "created_by"),
		rows(maxSnapshots, "created_by")+","+strings.NewReplacer(`"id":"`, `"status":"building","builder":"n","id":"b`, "full", "busy").Replace(rows(maxBuilds, "created_by"))))
	testenv.Must(t, err)
	cat, err := catalog.Open(ctx, catalog.Config{Dir: dir})
	testenv.Must(t, err)
	defer cat.Close()
	full := Caller{User: "full", Role: warren.RoleAdmin}
	drafts := &snapshotDrafts{
		catalog:        cat,
		snapshotFinder: &snapshotFinder{catalog: cat},
		shapes:         &shapes{catalog: cat, node: anySize{}, defaults: warren.Shape{VCPUs: 1, MemBytes: 1 << 30, FSCapacityBytes: 1 << 30}},
	}

	_, err = (&Keys{catalog: cat}).Create(ctx, full, "full", "", false)
	testenv.Fails(t, err, warren.ErrOverQuota, "10000 keys")
	_, err = (&Registries{catalog: cat}).Create(ctx, full, RegistrySettings{})
	testenv.Fails(t, err, warren.ErrOverQuota, "10000 registry logins")
	_, err = drafts.describe(full, NewSnapshot{Name: "more"})
	testenv.Fails(t, err, warren.ErrOverQuota, "100000 snapshots")
	testenv.Must(t, cat.DeleteSnapshot(ctx, "0"))
	testenv.Equal(t, "what each has", []catalog.Holdings{cat.Holdings("full"), cat.Holdings("other")}, []catalog.Holdings{{Keys: maxKeys, Registries: maxRegistries, Snapshots: maxSnapshots - 1}, {}})

	testenv.Must(t, drafts.roomForSnapshot("full"))
	testenv.Fails(t, drafts.roomForSnapshot("busy"), warren.ErrOverQuota, "10000 of your snapshots")
}

type anySize struct{}

func (anySize) Fits(warren.Shape) error { return nil }
