package images_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/images/packs"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

const mib = 1 << 20

// layerOf has a file of a MiB for each seed, under a directory.
func layerOf(dir string, seeds ...uint64) (entries []testimage.Entry) {
	for _, seed := range seeds {
		entries = append(entries, file(fmt.Sprint(dir, "/", seed), testimage.Noise(seed, mib)))
	}
	return entries
}

func mustImport(t *testing.T, store *images.Store, owner string, layers ...[]testimage.Entry) (images.Image, func()) {
	t.Helper()
	image, release, err := importAs(t, store, owner, layers...)
	testenv.Must(t, err)
	return image, release
}

// storedMiB is what the packs take, to the nearest.
func storedMiB(store *images.Store) int64 { return (cowfs.Allocated(store.Packs.Dir()) + mib/2) / mib }

func collect(t *testing.T, store *images.Store) {
	t.Helper()
	testenv.Must(t, store.Collect(func() []string { return nil }))
}

// holds checks that a root has exactly the files of some layers, which don't overlap.
func holds(t *testing.T, store *images.Store, root string, layers ...[]testimage.Entry) {
	t.Helper()
	want := map[string]string{}
	for _, e := range slices.Concat(layers...) {
		want[e.Name] = e.Body
	}
	if got := filesIn(t, store, root); !maps.Equal(got, want) {
		t.Errorf("the root has %q, or other contents, for %q", slices.Sorted(maps.Keys(got)), slices.Sorted(maps.Keys(want)))
	}
}

// canRead reports whether any of the files has the content of a seed.
func canRead(t *testing.T, paths []string, seed uint64) bool {
	return slices.ContainsFunc(paths, func(path string) bool {
		data, err := os.ReadFile(path)
		testenv.Must(t, err)
		return strings.Contains(string(data), testimage.Noise(seed, 64))
	})
}

func TestAnImageCostsWhatItAddsAndGivesThatBack(t *testing.T) {
	store, files := open(t, images.Config{})
	base, again := layerOf("base", 1, 2, 3, 4, 5, 6), layerOf("elsewhere", 1, 2, 3)
	_, releaseFirst := mustImport(t, store, "ann", base, layerOf("own", 7))
	_, releaseSecond := mustImport(t, store, "ann", base, layerOf("own", 8))
	testenv.Equal(t, "MiB for two relatives", storedMiB(store), 8)
	repeater, releaseRepeater := mustImport(t, store, "ann", again)
	testenv.Equal(t, "MiB once another layer repeats their files", storedMiB(store), 8)
	testenv.Equal(t, "that image's contents", store.Contents(repeater.ID), cowfs.Usage{Bytes: 3 * mib, Shared: 3 * mib})

	releaseFirst()
	collect(t, store)
	testenv.Equal(t, "MiB without the first", storedMiB(store), 7)
	releaseSecond()
	collect(t, store)
	testenv.Equal(t, "MiB for the files that are still used", storedMiB(store), 3)
	holds(t, store, repeater.RootDisk, again)

	back, releaseBack := mustImport(t, store, "ann", base)
	holds(t, store, back.RootDisk, base)
	testenv.Equal(t, "MiB once the base is back", storedMiB(store), 6)
	releaseBack()
	releaseRepeater()
	collect(t, store)
	testenv.Equal(t, "files", files(), 0)
}

func TestAGuestsDevicesHoldNothingOfAnotherUserOrThatALayerDeleted(t *testing.T) {
	store, _ := open(t, images.Config{})
	base := layerOf("base", 1, 2, 3, 4, 5, 6)
	deleting, _ := mustImport(t, store, "ann", base, []testimage.Entry{file("base/.wh.6", "")})
	testenv.Equal(t, "whether a deleted file can be read", canRead(t, devices(t, store, deleting.RootDisk), 6), false)

	bobs, _ := mustImport(t, store, "bob", layerOf("copy", 1, 2, 3, 4))
	holds(t, store, bobs.RootDisk, layerOf("copy", 1, 2, 3, 4))
	testenv.Equal(t, "whether another user's file can be read", canRead(t, devices(t, store, bobs.RootDisk), 5), false)

	// This is what another user's sandbox gets of a shared snapshot.
	mustImport(t, store, "ann", base)
	testenv.Equal(t, "whether a relative's file is in the owner's packs", canRead(t, devices(t, store, deleting.RootDisk), 6), true)
	d, err := packs.Describe(deleting.RootDisk)
	testenv.Must(t, err)
	masked := []string{filepath.Join(t.TempDir(), "pack")}
	testenv.Must(t, store.Packs.CopyVisible(t.Context(), d.Uses[0], masked[0]))
	testenv.Equal(t, "what can be read of the copy", []bool{canRead(t, masked, 5), canRead(t, masked, 6)}, []bool{true, false})
	fsck(t, deleting.RootDisk, masked)
}

func TestWithOwnLayersOnlyRelativesShareLayersAndNoOtherFile(t *testing.T) {
	dir := t.TempDir()
	store, err := images.Open(images.Config{Dir: dir, OwnLayersOnly: true})
	testenv.Must(t, err)
	base := layerOf("base", 1, 2, 3, 4)
	mustImport(t, store, "ann", base, layerOf("task", 5, 6, 7, 8))
	other, _ := mustImport(t, store, "ann", base, layerOf("task", 5, 6, 7))
	testenv.Equal(t, "whether the other task's file can be read", canRead(t, devices(t, store, other.RootDisk), 8), false)
	testenv.Equal(t, "MiB", storedMiB(store), 4+4+3)

	store, err = images.Open(images.Config{Dir: dir})
	testenv.Must(t, err)
	later, _ := mustImport(t, store, "ann", layerOf("task", 5, 6))
	testenv.Equal(t, "whether an image that shares can read it", canRead(t, devices(t, store, later.RootDisk), 7), false)
}

func TestAPrivateImagesFilesAreOnNoOtherImagesDevices(t *testing.T) {
	store, _ := open(t, images.Config{})
	add := func(private bool, seeds ...uint64) []string {
		saved := testimage.DockerSave(t, map[string]v1.Image{"app:1": imageOf(t, layerOf("app", seeds...))})
		image, _, err := store.Import(t.Context(), images.Archive{Owner: "ann", Private: private, Reader: bytes.NewReader(saved)}, nil)
		testenv.Must(t, err)
		return devices(t, store, image.RootDisk)
	}
	add(true, 1, 2, 3, 4)
	testenv.Equal(t, "whether its own file can be read", []bool{canRead(t, add(false, 1, 2, 3), 4), canRead(t, add(true, 1, 2), 4)}, []bool{false, false})
}

func TestEachLoginHasPacksOfItsOwn(t *testing.T) {
	registry := testimage.NewRegistry(t, false)
	store, _ := open(t, images.Config{})
	login := &images.Credentials{Host: registry.Host, Username: testimage.Username, Password: testimage.Password}
	_, _, err := store.Pull(t.Context(), "ann", registry.Push(t, "private:1", imageOf(t, layerOf("app", 1, 2, 3))), login, nil)
	testenv.Must(t, err)
	public, _, err := store.Pull(t.Context(), "ann", registry.Push(t, "public:1", imageOf(t, layerOf("app", 1, 2))), nil, nil)
	testenv.Must(t, err)
	testenv.Equal(t, "whether the private file can be read", canRead(t, devices(t, store, public.RootDisk), 3), false)
}

func TestARootOutsideTheStoreKeepsItsContentsAcrossARestart(t *testing.T) {
	dir := t.TempDir()
	saved, layer := filepath.Join(dir, "saved"), layerOf("app", 1, 2)
	reopen := func(roots ...string) *images.Store {
		store, err := images.Open(images.Config{Dir: filepath.Join(dir, "images"), Roots: roots})
		testenv.Must(t, err)
		collect(t, store)
		return store
	}
	store := reopen()
	image, release := mustImport(t, store, "ann", layer)
	testenv.Must(t, os.Link(image.RootDisk, saved))
	release()
	collect(t, store)
	holds(t, store, saved, layer)

	// A backup that was restored without its hard links has copies.
	testenv.Must(t, cowfs.Clone(t.Context(), saved, saved+"-copy"))
	testenv.Must(t, os.Remove(saved))
	store = reopen(saved + "-copy")
	holds(t, store, saved+"-copy", layer)
	testenv.Must(t, os.Remove(saved+"-copy"))
	collect(t, store)
	testenv.Equal(t, "MiB", storedMiB(store), 0)
}

func TestDamagedContentsAreNeverSharedAndAreMendedByThePullThatBringsThem(t *testing.T) {
	for name, damage := range map[string]func(pack string) error{
		"removed": os.Remove,
		"cut":     func(pack string) error { return os.Truncate(pack, mib) },
		"changed": func(pack string) error {
			f, err := os.OpenFile(pack, os.O_WRONLY, 0)
			testenv.Must(t, err)
			_, err = f.WriteAt([]byte("rot"), mib)
			return errors.Join(err, f.Close())
		},
		"without its index": func(pack string) error { return os.Truncate(pack+".index", 9) },
	} {
		t.Run(name, func(t *testing.T) {
			config, base := images.Config{Dir: t.TempDir()}, layerOf("base", 1, 2, 3, 4)
			store, err := images.Open(config)
			testenv.Must(t, err)
			first, _ := mustImport(t, store, "ann", base)
			testenv.Must(t, damage(devices(t, store, first.RootDisk)[0]))

			store, err = images.Open(config)
			testenv.Must(t, err)
			testenv.Fails(t, store.Packs.Verify(t.Context(), first.RootDisk, time.Time{}), packs.ErrDamaged)
			second, _ := mustImport(t, store, "ann", base, layerOf("own", 5))
			holds(t, store, second.RootDisk, base, layerOf("own", 5))
			holds(t, store, first.RootDisk, base)
		})
	}
}

func TestAPackThatIsDamagedWhileTheNodeRunsSpoilsNoOtherImage(t *testing.T) {
	for _, damage := range []func(string) error{os.Remove, func(pack string) error { return os.Truncate(pack, 2*mib) }} {
		store, _ := open(t, images.Config{})
		base := layerOf("base", 1, 2, 3, 4)
		first, _ := mustImport(t, store, "ann", base)
		testenv.Must(t, damage(devices(t, store, first.RootDisk)[0]))
		for _, owner := range []string{"bob", "ann"} {
			other, _ := mustImport(t, store, owner, base, layerOf("own", 5))
			holds(t, store, other.RootDisk, base, layerOf("own", 5))
		}
	}
}

func TestStrayFilesAmongThePacksGoAndTakeNothingWithThem(t *testing.T) {
	config, layer := images.Config{Dir: t.TempDir()}, layerOf("app", 1)
	store, err := images.Open(config)
	testenv.Must(t, err)
	image, _ := mustImport(t, store, "ann", layer)
	id := image.Packs[0].Pack
	for _, name := range []string{".keep", ".index", id + ".index.bak", "." + id + ".index.123"} {
		testenv.Must(t, os.WriteFile(store.Packs.Path(name), nil, 0o600))
	}
	store, err = images.Open(config)
	testenv.Must(t, err)
	testenv.Must(t, store.Collect(func() []string { return []string{image.ID} }))
	left, _ := filepath.Glob(store.Packs.Dir() + "/*")
	testenv.Equal(t, "the files", left, []string{store.Packs.Path(id), store.Packs.Path(id) + ".index"})
	holds(t, store, image.RootDisk, layer)
}

func TestALayerComesFromTheNextNodeIfOnesCopyIsDamaged(t *testing.T) {
	registry, base, nodes := testimage.NewRegistry(t, false), layerOf("base", 1, 2), cluster(t, 3)
	registry.Push(t, "app:1", imageOf(t, base))
	host, blobBytes := proxy(t, registry, nil)
	for i, n := range nodes {
		image, _, err := n.Pull(t.Context(), "ann", host+"/app:1", nil, nil)
		testenv.Must(t, err)
		holds(t, n.Store, image.RootDisk, base)
		if i == 1 {
			testenv.Must(t, os.Remove(nodes[0].Packs.Path(image.Packs[0].Pack)))
		}
	}
	testenv.Equal(t, "MiB from the registry", blobBytes.Load()/mib, 2)
}

func TestAnImageStaysLostWhenARelativeBringsBackPartOfItsPack(t *testing.T) {
	config, base := images.Config{Dir: t.TempDir()}, layerOf("base", 1, 2, 3, 4)
	store, err := images.Open(config)
	testenv.Must(t, err)
	first, _ := mustImport(t, store, "ann", base)
	testenv.Must(t, os.Remove(devices(t, store, first.RootDisk)[0]))
	store, err = images.Open(config)
	testenv.Must(t, err)
	second, _ := mustImport(t, store, "ann", base[:3])
	testenv.Equal(t, "their packs", second.Packs[0].Pack, first.Packs[0].Pack)

	store, err = images.Open(config)
	testenv.Must(t, err)
	_, err = store.Get(first.ID)
	testenv.Fails(t, err, warren.ErrNotFound, "damaged")
	_, err = store.Get(second.ID)
	testenv.Must(t, err)
}

func TestAnImagesSizeCoversItsListingsAndAFailedOneLeavesNone(t *testing.T) {
	store, files := open(t, images.Config{})
	var noted []testimage.Entry
	for i := range uint64(40) {
		e := file(fmt.Sprint("dir/", i), "")
		e.PAXRecords = map[string]string{"SCHILY.xattr.user.note": testimage.Noise(i, 32<<10)}
		noted = append(noted, e)
	}
	_, _, err := importAs(t, store, "ann", noted, []testimage.Entry{testimage.Link("a", "absent")})
	testenv.Fails(t, err, warren.ErrInvalid, "missing")
	testenv.Equal(t, "files, before any collection", files(), 0)
	image, _ := mustImport(t, store, "ann", noted, []testimage.Entry{file(".wh.dir", "")})
	testenv.Equal(t, "whether it counts as over a MiB", image.Bytes > mib, true)
}

// A copy of the directory, taken at each report of an image's size, is what a crash at that moment leaves.
func TestACrashAtAnyStepLeavesOtherImagesWholeAndNoWaste(t *testing.T) {
	dir := t.TempDir()
	store, err := images.Open(images.Config{Dir: dir})
	testenv.Must(t, err)
	base, own := layerOf("base", 1, 2), layerOf("own", 3, 4)
	first, _ := mustImport(t, store, "ann", base)
	var (
		mu      sync.Mutex
		crashes []string
	)
	ctx := images.WithMeter(t.Context(), func(context.Context, int64) error {
		mu.Lock()
		defer mu.Unlock()
		crashes = append(crashes, filepath.Join(t.TempDir(), "images"))
		return os.CopyFS(crashes[len(crashes)-1], os.DirFS(dir))
	})
	ref := testimage.NewRegistry(t, false).Push(t, "app:1", imageOf(t, own))
	_, _, err = store.Pull(ctx, "ann", ref, nil, nil)
	testenv.Must(t, err)
	testenv.Equal(t, "whether there were several steps", len(crashes) > 3, true)
	for _, crashed := range crashes {
		store, err := images.Open(images.Config{Dir: crashed})
		testenv.Must(t, err)
		testenv.Must(t, store.Collect(func() []string { return []string{first.ID} }))
		left, _ := filepath.Glob(crashed + "/*/*")
		testenv.Equal(t, "files: an image, its root's link, a listing, a pack and its index", len(left), 5)
		kept, err := store.Get(first.ID)
		testenv.Must(t, err)
		holds(t, store, kept.RootDisk, base)
		again, _, err := store.Pull(t.Context(), "ann", ref, nil, nil)
		testenv.Must(t, err)
		holds(t, store, again.RootDisk, own)
	}
}

func TestImagesStayWholeWhileOthersComeAndGo(t *testing.T) {
	registry := testimage.NewRegistry(t, false)
	stacks := map[string][][]testimage.Entry{}
	for i := range uint64(6) {
		layers := [][]testimage.Entry{layerOf("base", 1, 2, 3+i%2, 5), layerOf("own", 1+i, 4+i)}
		stacks[registry.Push(t, fmt.Sprint("app:", i), imageOf(t, layers...))] = layers
	}
	refs := slices.Sorted(maps.Keys(stacks))
	store, files := open(t, images.Config{})
	var users sync.WaitGroup
	for seed := range uint64(4) {
		users.Go(func() {
			random := rand.New(rand.NewPCG(seed, 3))
			for range 12 {
				ref := refs[random.IntN(len(refs))]
				// Some pulls are given up part of the way.
				ctx, cancel := context.WithTimeout(t.Context(), []time.Duration{time.Duration(random.IntN(40)) * time.Millisecond, time.Hour, time.Hour}[random.IntN(3)])
				image, release, err := store.Pull(ctx, fmt.Sprint("user", seed%2), ref, nil, nil)
				gaveUp := ctx.Err() != nil
				cancel()
				collect(t, store)
				if err != nil {
					testenv.Equal(t, fmt.Sprint("whether the pull that failed with ", err, " was given up"), gaveUp, true)
					continue
				}
				holds(t, store, image.RootDisk, stacks[ref]...)
				release()
			}
		})
	}
	users.Wait()
	collect(t, store)
	testenv.Equal(t, "files", files(), 0)
}

// node is a store as its peers see it.
type node struct {
	*images.Store
	name   string
	others []*node

	mu   sync.Mutex
	sent int64
}

func (n *node) WithLayer(ctx context.Context, key string, tried []images.Peer) images.Peer {
	for _, other := range n.others {
		if has, _ := other.AwaitLayer(ctx, key, n.name < other.name); has && !slices.Contains(tried, images.Peer(other)) {
			return other
		}
	}
	return nil
}

func (n *node) Listing(_ context.Context, key string) ([]byte, error) { return n.Store.Listing(key) }
func (n *node) Index(_ context.Context, pack string) ([]byte, error)  { return n.Packs.Index(pack) }

func (n *node) Contents(ctx context.Context, contents []packs.Content) (io.ReadCloser, error) {
	var sent strings.Builder
	err := n.Packs.Send(ctx, &sent, contents)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sent += int64(sent.Len())
	return io.NopCloser(strings.NewReader(sent.String())), err
}

func cluster(t *testing.T, size int) (nodes []*node) {
	for i := range size {
		store, _ := open(t, images.Config{})
		nodes = append(nodes, &node{Store: store, name: fmt.Sprint(i)})
	}
	for i, n := range nodes {
		n.others = slices.Delete(slices.Clone(nodes), i, i+1)
		n.Peers = n
	}
	return nodes
}

func TestNodesThatPullAtOnceDownloadALayerOnce(t *testing.T) {
	registry, base := testimage.NewRegistry(t, false), layerOf("base", 1, 2)
	registry.Push(t, "app:1", imageOf(t, base))
	host, blobBytes := proxy(t, registry, nil)
	for round := range int64(10) {
		var pulls sync.WaitGroup
		for _, n := range cluster(t, 4) {
			pulls.Go(func() {
				image, _, err := n.Pull(t.Context(), "ann", host+"/app:1", nil, nil)
				testenv.Must(t, err)
				holds(t, n.Store, image.RootDisk, base)
			})
		}
		pulls.Wait()
		testenv.Equal(t, "MiB from the registry", blobBytes.Load()/mib, 2*(round+1))
	}
}

func TestANodeIsSentOnlyTheFilesThatItLacks(t *testing.T) {
	nodes := cluster(t, 2)
	from, to, layer := nodes[0], nodes[1], layerOf("app", 1, 2, 3, 4)
	image, _ := mustImport(t, from.Store, "ann", layer)
	mustImport(t, to.Store, "bob", layerOf("other", 2, 3, 4))
	arrived := filepath.Join(t.TempDir(), "image")
	testenv.Must(t, os.CopyFS(arrived, os.DirFS(filepath.Dir(image.RootDisk))))
	root := filepath.Join(arrived, images.PackedRootFile)

	full := warren.Errorf(warren.ErrNoCapacity, "full")
	testenv.Fails(t, to.Packs.Complete(t.Context(), root, from, func(int64) error { return full }), warren.ErrNoCapacity)
	testenv.Must(t, to.Packs.Complete(t.Context(), root, from, func(int64) error { return nil }))
	testenv.Must(t, to.Receive(t.Context(), image.ID, arrived, from))
	testenv.Equal(t, "bytes sent", from.sent, mib)
	received, err := to.Get(image.ID)
	testenv.Must(t, err)
	holds(t, to.Store, received.RootDisk, layer)
}

func TestAnImageThatWasFlattenedIsPulledAgainWithTheSameBytes(t *testing.T) {
	flatten := true
	store, _ := open(t, images.Config{Flatten: func() bool { return flatten }})
	ref := testimage.NewRegistry(t, false).Push(t, "app:1", imageOf(t, layerOf("app", 1)))
	first, release, err := store.Pull(t.Context(), "ann", ref, nil, nil)
	testenv.Must(t, err)
	want, err := cowfs.Digest(t.Context(), first.RootDisk)
	testenv.Must(t, err)
	release()
	collect(t, store)

	flatten = false
	again, _, err := store.PullAgain(t.Context(), "ann", images.Former{Ref: ref, ID: first.ID, Digest: first.Digest}, nil)
	testenv.Must(t, err)
	got, err := cowfs.Digest(t.Context(), again.RootDisk)
	testenv.Must(t, err)
	testenv.Equal(t, "the image", []any{again, again.Packed(), got}, []any{first, false, want})
}
