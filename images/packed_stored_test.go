package images_test

import (
	"archive/zip"
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/images/internal/flatten"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

// storedImage returns the one image of a store.
func storedImage(t *testing.T, store *images.Store, dir string) images.Image {
	disks, err := os.ReadDir(filepath.Join(dir, "disks"))
	testenv.Must(t, err)
	image, err := store.Get(disks[0].Name())
	testenv.Must(t, err)
	return image
}

// The archive has a store with a packed image, under store/, and what that was imported from.
func TestAReleasedStoreOpensWholeAndItsImageIsPackedAlike(t *testing.T) {
	archive, err := zip.OpenReader("testdata/v2.zip")
	testenv.Must(t, err)
	defer archive.Close()
	dir := t.TempDir()
	testenv.Must(t, os.CopyFS(dir, archive))
	released := filepath.Join(dir, "store")
	store, err := images.Open(images.Config{Dir: released})
	testenv.Must(t, err)
	image := storedImage(t, store, released)
	testenv.Must(t, store.Collect(func() []string { return []string{image.ID} }))
	testenv.Equal(t, "its files", filesIn(t, store, image.RootDisk),
		map[string]string{"dir/kept": testimage.Noise(1, 5000), "dir/twin": testimage.Noise(1, 5000), "replaced": "new"})
	for _, listing := range image.Listings {
		data, err := store.Listing(listing.Pack)
		testenv.Must(t, err)
		_, err = flatten.ParseListing(data)
		testenv.Must(t, err)
	}

	// Writable disks refer to a root's inodes, so an image that is pulled again must have them where they were.
	saved, err := os.ReadFile(filepath.Join(dir, "image.tar"))
	testenv.Must(t, err)
	fresh, _ := open(t, images.Config{})
	again, _, err := fresh.Import(t.Context(), images.Archive{Owner: "ann", Reader: bytes.NewReader(saved)}, nil)
	testenv.Must(t, err)
	testenv.Equal(t, "the same image, packed now", []any{again.ID, again.RootDigest, again.Packs}, []any{image.ID, image.RootDigest, image.Packs})
}
