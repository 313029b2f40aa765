package template

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/images/packs"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestOnlyAnImageThatIsUsedOnSeveralOccasionsIsGivenATemplate(t *testing.T) {
	root := filepath.Join(t.TempDir(), "root")
	testenv.Must(t, os.WriteFile(root, nil, 0o444))
	packed := Recipe{SnapshotID: "s", Tenant: "ann", Image: images.Image{RootDisk: root, Packs: []packs.Share{{}}}}
	synctest.Test(t, func(t *testing.T) {
		c, builds := open(t, t.TempDir(), "platform"), 0
		defer c.Close()
		c.Booter.Log = slog.New(slog.DiscardHandler)
		c.Pressure = func() error {
			builds++
			return errors.New("this test builds nothing")
		}
		for occasion, want := range []int{0, 0, 1} {
			for range 1 + 20*(2-occasion) {
				chosen, ok := c.Choose(packed)
				testenv.Equal(t, "the recipe", []any{chosen, ok}, []any{Recipe{Tenant: "ann"}, true})
			}
			synctest.Wait()
			testenv.Equal(t, "builds begun", builds, want)
			time.Sleep(occasionTime)
		}
	})

	shared, captured, flattened := packed, packed, packed
	shared.Tenant, captured.Disk, flattened.Image.Packs = "snapshot=s", "disk", nil
	_, ok := shared.Required()
	testenv.Equal(t, "whether a shared snapshot needs a template", ok, false)
	for _, r := range []Recipe{captured, flattened} {
		required, ok := r.Required()
		testenv.Equal(t, "the recipe", []any{required, ok}, []any{r, true})
	}
}
