package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestAFollowerWithAFullDiskKeepsFollowing(t *testing.T) {
	disk, ctx := testenv.Filesystem(t, "ext4", 128<<20), t.Context()
	a := mustStart(t, t.TempDir(), "a", "")
	b := mustStart(t, disk, "b", tokenOf(t, a, time.Hour))
	put := func(name string) error {
		err := a.Catalog.PutSecret(ctx, catalog.Secret{
			Secret: warren.Secret{Name: name, CreatedBy: "member"}, Value: catalog.Sealed{Data: bytes.Repeat([]byte{1}, 300<<10)},
		})
		testenv.Must(t, b.Sync(ctx))
		return err
	}
	free := testenv.FillDisk(t, disk)
	for range 90 {
		testenv.Must(t, put("rewritten"))
	}
	for i := 0; !b.Catalog.LowOnReserve(); i++ {
		// The reserve can run low in the background, and the hint arrive, between the look and the change.
		if err := put(fmt.Sprint(i)); err != nil {
			testenv.Fails(t, err, warren.ErrNoCapacity, "node b is full")
			testenv.Equal(t, "the node that caused the refusal is low on reserve", b.Catalog.LowOnReserve(), true)
		}
	}
	testenv.Eventually(t, "the other node has heard", func() bool { return a.lowOnReserve() == "b" })
	testenv.Fails(t, put("more"), warren.ErrNoCapacity, "node b is full")
	testenv.Must(t, b.Catalog.DeleteSecret(ctx, "member", "rewritten"))

	free()
	testenv.Eventually(t, "the catalog grows again", func() bool { return !errors.Is(put("more"), warren.ErrNoCapacity) })
}
