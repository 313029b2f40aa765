package cowfs_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/testenv"
)

const page = 4096

// sparse writes a file in which each page of zeros is a hole.
func sparse(t *testing.T, path string, content []byte) {
	t.Helper()
	f, err := os.Create(path)
	testenv.Must(t, err)
	defer f.Close()
	testenv.Must(t, f.Truncate(int64(len(content))))
	for at := 0; at < len(content); at += page {
		if p := content[at:min(at+page, len(content))]; len(bytes.Trim(p, "\x00")) > 0 {
			_, err := f.WriteAt(p, int64(at))
			testenv.Must(t, err)
		}
	}
}

func TestABaseWithItsDiffIsTheImageEvenWhereThatWasZeroed(t *testing.T) {
	for seed := range uint64(30) {
		random, dir := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		base, path, merged := filepath.Join(dir, "base"), filepath.Join(dir, "diff"), filepath.Join(dir, "merged")
		image := make([]byte, 512*page)
		for range 300 {
			image[random.IntN(len(image))] = 1
		}
		sparse(t, base, image)
		var diff cowfs.Diff
		for at := random.IntN(4) * page; at < len(image); at += random.IntN(20) * page {
			length := min((1+random.IntN(100))*page, len(image)-at)
			copy(image[at:], bytes.Repeat([]byte{byte(random.IntN(3))}, length))
			diff.Add(int64(at), int64(length))
			at += length
		}
		testenv.Must(t, diff.Write(t.Context(), path, bytes.NewReader(image)))
		testenv.Must(t, diff.Merge(t.Context(), base, path, merged))
		got, _ := os.ReadFile(merged)
		packed, _ := os.ReadFile(path)
		if !bytes.Equal(got, image) || int64(len(packed)) != diff.Bytes() {
			t.Errorf("seed %d: the merged image differs, or the diff has %d bytes for %d", seed, len(packed), diff.Bytes())
		}
	}
}

func TestADigestSeesEveryByteAndNoHole(t *testing.T) {
	dir, seen := t.TempDir(), map[string]bool{}
	dense, holey := filepath.Join(dir, "dense"), filepath.Join(dir, "holey")
	random := rand.New(rand.NewPCG(1, 0))
	content := make([]byte, 3<<20+17)
	for i := range 20 {
		if content[random.IntN(len(content))]++; i%5 == 4 {
			content = append(content, 0)
		}
		testenv.Must(t, os.WriteFile(dense, content, 0o600))
		sparse(t, holey, content)
		want, err := cowfs.Digest(t.Context(), dense)
		testenv.Must(t, err)
		got, err := cowfs.Digest(t.Context(), holey)
		testenv.Must(t, err)
		testenv.Equal(t, "with holes, and new", []any{got, seen[got]}, []any{want, false})
		seen[got] = true
	}
	has, err := cowfs.HasHoles(holey)
	testenv.Must(t, err)
	testenv.Equal(t, "holes", has, true)
}

func TestUsageCountsSharedBlocksOnce(t *testing.T) {
	const mib = 1 << 20
	for kind, reflinked := range map[string]int64{"ext4": 0, "xfs": 3 * mib, "btrfs": 3 * mib} {
		t.Run(kind, func(t *testing.T) {
			dir := testenv.Filesystem(t, kind, 400*mib)
			paths := []string{dir + "/first", dir + "/link", dir + "/clone"}
			content := make([]byte, 4*mib)
			_, _ = rand.NewChaCha8([32]byte{}).Read(content)
			testenv.Must(t, os.WriteFile(paths[0], content, 0o600))
			testenv.Must(t, cowfs.Link(t.Context(), paths[0], paths[1]))
			testenv.Must(t, cowfs.Clone(t.Context(), paths[0], paths[2]))
			f, err := os.OpenFile(paths[2], os.O_WRONLY|os.O_SYNC, 0)
			testenv.Must(t, err)
			_, err = f.Write(content[mib : 2*mib])
			testenv.Must(t, err)
			testenv.Must(t, f.Close())

			each, together := cowfs.Measure(paths)
			testenv.Equal(t, "each", each, []cowfs.Usage{{Bytes: 4 * mib, Shared: 4 * mib}, {Bytes: 4 * mib, Shared: 4 * mib}, {Bytes: 4 * mib, Shared: reflinked}})
			testenv.Equal(t, "together", together, 8*mib-reflinked)
			if first, _ := os.ReadFile(paths[0]); !bytes.Equal(first, content) {
				t.Error("a write to the clone changed its source")
			}
		})
	}
}
