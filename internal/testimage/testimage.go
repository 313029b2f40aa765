// Package testimage makes OCI images, and serves them from real servers, for tests.
package testimage

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/compression"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/warren-sandbox/warren/internal/testenv"
)

// Entry is one member of a tar.
type Entry struct {
	tar.Header
	Body string
}

// File is a regular file, or a directory if its name ends with a slash.
func File(name, body string) Entry {
	if strings.HasSuffix(name, "/") {
		return Entry{Header: tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: 0o755}}
	}
	return Entry{Header: tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o755}, Body: body}
}

// Symlink is a symbolic link.
func Symlink(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}}
}

// Link is a hard link.
func Link(name, target string) Entry {
	return Entry{Header: tar.Header{Typeflag: tar.TypeLink, Name: name, Linkname: target, Mode: 0o755}}
}

// Tar packs entries.
func Tar(t testing.TB, entries ...Entry) []byte {
	t.Helper()
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, e := range entries {
		e.Size = int64(len(e.Body))
		testenv.Must(t, w.WriteHeader(&e.Header))
		_, err := io.WriteString(w, e.Body)
		testenv.Must(t, err)
	}
	testenv.Must(t, w.Close())
	return buf.Bytes()
}

// Gzip is a layer compressed with gzip.
func Gzip(t testing.TB, entries ...Entry) v1.Layer {
	t.Helper()
	return layer(t, entries, compression.GZip, types.OCILayer)
}

// Zstd is a layer compressed with zstd.
func Zstd(t testing.TB, entries ...Entry) v1.Layer {
	t.Helper()
	return layer(t, entries, compression.ZStd, types.OCILayerZStd)
}

func layer(t testing.TB, entries []Entry, how compression.Compression, mediaType types.MediaType) v1.Layer {
	t.Helper()
	data := Tar(t, entries...)
	l, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(data)), nil },
		tarball.WithCompression(how), tarball.WithMediaType(mediaType))
	testenv.Must(t, err)
	return l
}

// Image is an image for this processor.
func Image(t testing.TB, config v1.Config, layers ...v1.Layer) v1.Image {
	t.Helper()
	return ImageFor(t, runtime.GOARCH, config, layers...)
}

// ImageFor is an image for any processor.
func ImageFor(t testing.TB, architecture string, config v1.Config, layers ...v1.Layer) v1.Image {
	t.Helper()
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	file := &v1.ConfigFile{OS: "linux", Architecture: architecture, Config: config, RootFS: v1.RootFS{Type: "layers"}}
	image, err := mutate.ConfigFile(base, file)
	testenv.Must(t, err)
	image, err = mutate.AppendLayers(image, layers...)
	testenv.Must(t, err)
	return image
}

// Index lists images by their platforms.
func Index(t testing.TB, images ...v1.Image) v1.ImageIndex {
	t.Helper()
	var index v1.ImageIndex = empty.Index
	for _, image := range images {
		config, err := image.ConfigFile()
		testenv.Must(t, err)
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: config.Platform()}})
	}
	return index
}

// DockerSave returns what `docker save` would write for images with these names.
func DockerSave(t testing.TB, images map[string]v1.Image) []byte {
	t.Helper()
	refs := map[name.Reference]v1.Image{}
	for tag, image := range images {
		ref, err := name.NewTag(tag)
		testenv.Must(t, err)
		refs[ref] = image
	}
	var buf bytes.Buffer
	testenv.Must(t, tarball.MultiRefWrite(refs, &buf))
	return buf.Bytes()
}

// Layout returns a tar of an OCI layout that holds an index.
func Layout(t testing.TB, index v1.ImageIndex) []byte {
	t.Helper()
	dir := t.TempDir()
	_, err := layout.Write(dir, index)
	testenv.Must(t, err)
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	testenv.Must(t, w.AddFS(os.DirFS(dir)))
	testenv.Must(t, w.Close())
	return buf.Bytes()
}

// Program returns the path of a program that the tests run, and skips the test without it.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil && os.Getenv("WARREN_TEST_BIN") == "" {
		testenv.Skip(t, name)
	}
	testenv.Must(t, err)
	return path
}

// BusyBox returns /bin/busybox, and links to it with the given names.
func BusyBox(t testing.TB, applets ...string) []Entry {
	t.Helper()
	program, err := os.ReadFile(Program(t, "busybox"))
	testenv.Must(t, err)
	entries := []Entry{File("bin/", ""), File("bin/busybox", string(program))}
	for _, applet := range applets {
		entries = append(entries, Symlink("bin/"+applet, "busybox"))
	}
	return entries
}

// Noise returns bytes that don't compress, and that depend only on the seed.
func Noise(seed uint64, size int) string {
	var key [32]byte
	binary.BigEndian.PutUint64(key[:], seed)
	noise := make([]byte, size)
	_, _ = rand.NewChaCha8(key).Read(noise)
	return string(noise)
}
