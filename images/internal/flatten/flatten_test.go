package flatten_test

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/containerd/containerd/v2/pkg/archive"
	"github.com/opencontainers/go-digest"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/images/internal/flatten"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

var file = testimage.File

func write(t *testing.T, limits flatten.Limits, tars ...[]byte) (string, error) {
	var layers []flatten.Layer
	for i, data := range tars {
		layers = append(layers, flatten.Layer{Name: fmt.Sprint("layer ", i+1), DiffID: digest.FromBytes(data), Open: func(context.Context) (io.ReadCloser, error) {
			return io.NopCloser(bytes.NewReader(data)), nil
		}})
	}
	path := filepath.Join(t.TempDir(), "root.ext4")
	return path, flatten.Write(t.Context(), path, layers, limits, nil)
}

func e2fs(t *testing.T, argv ...string) string {
	t.Helper()
	output, err := exec.Command(testimage.Program(t, argv[0]), argv[1:]...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", argv, err, output)
	}
	return string(output)
}

// listing describes a tree, less the modes of directories, which layers may only imply.
func listing(t *testing.T, root string) (lines []string) {
	testenv.Must(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		info, _ := entry.Info()
		line := strings.TrimPrefix(path, root)
		if target, err := os.Readlink(path); err == nil {
			line += " -> " + target
		} else if data, err := os.ReadFile(path); err == nil {
			line += fmt.Sprintf(" %q %v %d", data, info.Mode(), info.Sys().(*syscall.Stat_t).Uid)
		}
		lines = append(lines, line)
		return nil
	}))
	return lines
}

func randomLayer(random *rand.Rand) (entries []testimage.Entry) {
	path := func() string {
		parts := make([]string, 1+random.IntN(3))
		for i := range parts {
			parts[i] = string(rune('a' + random.IntN(4)))
		}
		return strings.Join(parts, "/")
	}
	for range 1 + random.IntN(4) {
		name := path()
		dir, base := filepath.Split(name)
		e := file(name, fmt.Sprint(random.Int()))
		switch random.IntN(9) {
		case 0, 1:
			e = file(name+"/", "")
		case 2:
			e = testimage.Symlink(name, []string{"/", "", "../"}[random.IntN(3)]+path())
		case 3:
			e = file(dir+".wh."+base, "")
		case 4:
			// Builders put the marker straight after its directory, before the layer's own files.
			entries = append([]testimage.Entry{file(base+"/", ""), file(base+"/.wh..wh..opq", "")}, entries...)
			continue
		case 5:
			entries = append(entries, e)
			e = testimage.Link(path(), name)
		}
		e.Uid, e.Mode = random.IntN(3), 0o700|random.Int64N(0o100)
		entries = append(entries, e)
	}
	return entries
}

func TestARootDiskHoldsWhatContainerdUnpacks(t *testing.T) {
	testenv.Root(t)
	compared := 0
	for seed := range uint64(300) {
		random, want := rand.New(rand.NewPCG(seed, 1)), t.TempDir()
		var (
			tars     [][]byte
			refusal  error
			describe []string
		)
		for range 3 {
			entries := randomLayer(random)
			for _, e := range entries {
				describe = append(describe, fmt.Sprintf("%c %s %s", e.Typeflag, e.Name, e.Linkname))
			}
			describe, tars = append(describe, "|"), append(tars, testimage.Tar(t, entries...))
			if refusal == nil {
				_, refusal = archive.Apply(t.Context(), want, bytes.NewReader(tars[len(tars)-1]))
			}
		}
		if refusal != nil {
			continue
		}
		disk, err := write(t, flatten.DefaultLimits(), tars...)
		if err != nil {
			t.Errorf("seed %d: %q: %v", seed, describe, err)
			continue
		}
		got := t.TempDir()
		e2fs(t, "debugfs", "-R", "rdump / "+got, disk)
		testenv.Equal(t, fmt.Sprintf("seed %d: %q", seed, describe), listing(t, got), listing(t, want))
		compared++
	}
	if compared < 100 {
		t.Errorf("only %d images were ones that containerd takes", compared)
	}
}

func TestARootDiskIsSoundAndKeepsSpecialFiles(t *testing.T) {
	capable := file("ping", "x")
	capable.Mode, capable.PAXRecords = 0o4755, map[string]string{"SCHILY.xattr.user.note": "kept"}
	// A link's header repeats its file's mode, and runtimes apply it.
	twin := testimage.Link("twin", "ping")
	twin.Mode = capable.Mode
	layer := testimage.Tar(t, capable, twin,
		testimage.Entry{Header: tar.Header{Typeflag: tar.TypeChar, Name: "null", Devmajor: 1, Devminor: 3, Mode: 0o666}})
	disk, err := write(t, flatten.DefaultLimits(), layer)
	testenv.Must(t, err)
	// tar2ext4 leaves that padding unset, which only matters to a writable mount.
	report, _ := exec.Command(testimage.Program(t, "e2fsck"), "-fn", disk).CombinedOutput()
	testenv.Contains(t, string(report), "Pass 5")
	if strings.Contains(strings.Replace(string(report), "Padding at end of inode bitmap is not set. Fix? no", "", 1), "? no") {
		t.Errorf("e2fsck: %s", report)
	}
	testenv.Contains(t, e2fs(t, "debugfs", "-R", "stat /twin", disk), "04755", "Links: 2", `user.note (4) = "kept"`)
	testenv.Contains(t, e2fs(t, "debugfs", "-R", "stat /null", disk), "character special", "01:03")

	again, err := write(t, flatten.DefaultLimits(), layer)
	testenv.Must(t, err)
	first, _ := os.ReadFile(disk)
	second, _ := os.ReadFile(again)
	if !bytes.Equal(first, second) || len(first)%(2<<20) != 0 {
		t.Errorf("one image gave different disks, or one of %d bytes, which pmem can't map", len(first))
	}
}

func TestABadLayerIsRefusedAndLeavesNothing(t *testing.T) {
	limits := flatten.Limits{Bytes: 1 << 20, Entries: 8, Metadata: 1 << 20}
	for says, layer := range map[string][]byte{
		"escapes":                testimage.Tar(t, file("a/../../b", "")),
		"hard link to \"../x\"":  testimage.Tar(t, testimage.Link("a", "../x")),
		"missing or a directory": testimage.Tar(t, testimage.Link("a", "absent")),
		"not a directory":        testimage.Tar(t, file("a", ""), file("a/b", "")),
		"symbolic links":         testimage.Tar(t, testimage.Symlink("a", "a"), file("a/b", "")),
		"limit of 1 MiB":         testimage.Tar(t, file("a", strings.Repeat("x", 2<<20))),
		"limit of 8 entries":     testimage.Tar(t, file("a/b/c/d/e/f/g/h/i/j", "")),
		"truncated":              testimage.Tar(t, file("a", strings.Repeat("x", 2000)))[:1500],
		"corrupt":                bytes.Repeat([]byte("no tar"), 200),
	} {
		disk, err := write(t, limits, layer)
		testenv.Fails(t, err, warren.ErrInvalid, "layer 1", says)
		testenv.Equal(t, "files left", listing(t, filepath.Dir(disk)), nil)
	}
}
