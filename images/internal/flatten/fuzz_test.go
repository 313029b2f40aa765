package flatten

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"io"
	"iter"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

var small = Limits{Bytes: 1 << 20, Entries: 200, Metadata: 1 << 20}

// FuzzLayer takes a layer's bytes all the way to a root disk.
func FuzzLayer(f *testing.F) {
	noted := testimage.File("d/f", "text")
	noted.PAXRecords = map[string]string{
		paxXattr + "user.a": "1", paxXattr + capability: "2",
		paxXattr + accessACL: "\x02\x00\x00\x00\x01\x00\x07\x00\xff\xff\xff\xff\x04\x00\x05\x00\xff\xff\xff\xff\x20\x00\x05\x00\xff\xff\xff\xff",
	}
	f.Add(testimage.Tar(f, noted, testimage.Symlink("s", "/d"), testimage.Link("s/h", "d/f")))
	for _, layer := range []v1.Layer{testimage.Gzip(f, noted), testimage.Zstd(f, noted)} {
		r, err := layer.Compressed()
		testenv.Must(f, err)
		data, err := io.ReadAll(r)
		testenv.Must(f, err)
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		dir := t.TempDir()
		layer := Layer{Open: func(context.Context) (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil }}
		err, want := Write(t.Context(), filepath.Join(dir, "root"), []Layer{layer}, small, nil), 1
		if err != nil {
			testenv.Fails(t, err, warren.ErrInvalid)
			want = 0
		}
		left, _ := os.ReadDir(dir)
		testenv.Equal(t, "the files left", len(left), want)
	})
}

// FuzzTree takes entries as lines of "KIND NAME TARGET", since a change to a tar's bytes
// seldom gets past its checksums. An empty line ends a layer.
func FuzzTree(f *testing.F) {
	f.Add("5 a\n0 a/f\n2 s /a\n1 s/h a/f\n\n0 a/.wh.f\n0 s/.wh..wh..opq\n6 s/p")
	f.Add("2 up ../../..\n0 up/etc/x\n1 h up/etc/x\n\n0 .wh.etc\n2 l l\n0 l/x")
	f.Add("0 ../x")
	f.Fuzz(func(t *testing.T, script string) {
		tree := newTree(NewBudget(small))
		for layer := range strings.SplitSeq(script, "\n\n") {
			var entries []entry
			for line := range strings.Lines(layer) {
				// No tar can have a NUL in a name.
				if words := append(strings.Fields(line), "", ""); words[1] != "" && !strings.Contains(line, "\x00") {
					if e, err := newEntry(&tar.Header{Typeflag: words[0][0], Name: words[1], Linkname: words[2]}); err == nil && e.name != "" {
						entries = append(entries, e)
					}
				}
			}
			if err := tree.apply(t.Context(), entries); err != nil {
				testenv.Fails(t, err, warren.ErrInvalid)
				return
			}
		}
		next, stop := iter.Pull2(tree.all())
		defer stop()
		kinds := map[string]byte{".": tar.TypeDir}
		for out := tar.NewReader(&stream{ctx: t.Context(), next: next}); ; {
			h, err := out.Next()
			if errors.Is(err, io.EOF) {
				return
			}
			testenv.Must(t, err)
			switch target := kinds[h.Linkname]; {
			case !filepath.IsLocal(h.Name) || h.Name != path.Clean(h.Name) || len(h.Name) > maxPath || kinds[h.Name] != 0:
				t.Fatalf("%q is outside the root, too long, or there twice", h.Name)
			case kinds[path.Dir(h.Name)] != tar.TypeDir:
				t.Fatalf("%q is not in a directory", h.Name)
			case h.Typeflag == tar.TypeLink && (target == 0 || target == tar.TypeDir):
				t.Fatalf("%q is a hard link to %q, which is no file", h.Name, h.Linkname)
			}
			kinds[h.Name] = h.Typeflag
		}
	})
}
