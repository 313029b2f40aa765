package images_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

func TestAMeterStopsAnImageInWhicheverFormItIsTooLarge(t *testing.T) {
	const room = 3 << 20
	ctx := images.WithMeter(t.Context(), func(_ context.Context, bytes int64) error {
		if bytes > room {
			return warren.Errorf(warren.ErrOverQuota, "no room")
		}
		return nil
	})
	noise := make([]byte, 2*room)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	var crumbs []testimage.Entry
	for i := range 2 * room / 4096 {
		crumbs = append(crumbs, testimage.File(strings.Repeat("f", 1+i%100)+string(rune('a'+i/100)), fmt.Sprint(i)))
	}
	registry := testimage.NewRegistry(t, false)
	host, blobBytes := proxy(t, registry, nil)
	store, files := open(t, images.Config{})

	for name, entries := range map[string][]testimage.Entry{
		"layers": {testimage.File("noise", string(noise))},
		"files":  {testimage.File("same", strings.Repeat("x", 2*room))},
		"disk":   crumbs,
	} {
		image := testimage.Image(t, v1.Config{}, testimage.Gzip(t, entries...))
		registry.Push(t, name+":1", image)
		_, _, err := store.Pull(ctx, "ann", host+"/"+name+":1", nil, nil)
		testenv.Fails(t, err, warren.ErrOverQuota, "no room")
		_, _, err = store.Import(ctx, images.Archive{Owner: "ann", Reader: bytes.NewReader(testimage.DockerSave(t, map[string]v1.Image{"app:1": image}))}, nil)
		testenv.Fails(t, err, warren.ErrOverQuota, "no room")
	}
	testenv.Equal(t, "whether the large layer was downloaded", blobBytes.Load() > room, false)
	testenv.Must(t, store.Collect(func() []string { return nil }))
	testenv.Equal(t, "files left", files(), 0)

	registry.Push(t, "small:1", tiny(t, "small"))
	_, release, err := store.Pull(ctx, "ann", host+"/small:1", nil, nil)
	testenv.Must(t, err)
	release()
}
