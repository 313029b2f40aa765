package images_test

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/containerd/containerd/v2/pkg/archive"
	"github.com/erofs/go-erofs"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/images/packs"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

var file = testimage.File

// devices returns the packs that a root's guest would have.
func devices(t *testing.T, store *images.Store, root string) (paths []string) {
	t.Helper()
	d, err := packs.Describe(root)
	testenv.Must(t, err)
	for _, use := range d.Uses[:d.Devices] {
		paths = append(paths, store.Packs.Path(use.Pack))
	}
	return paths
}

// mount reads a root with an implementation of EROFS that is not Warren's.
func mount(t *testing.T, root string, devices []string) (_ fs.FS, unmount func()) {
	t.Helper()
	var files []io.ReaderAt
	for _, path := range append([]string{root}, devices...) {
		f, err := os.Open(path)
		testenv.Must(t, err)
		files = append(files, f)
	}
	tree, err := erofs.Open(files[0], erofs.WithExtraDevices(files[1:]...))
	testenv.Must(t, err)
	return tree, func() {
		for _, f := range files {
			_ = f.(io.Closer).Close()
		}
	}
}

// filesIn returns the content of each regular file under a root.
func filesIn(t *testing.T, store *images.Store, root string) map[string]string {
	t.Helper()
	tree, unmount := mount(t, root, devices(t, store, root))
	defer unmount()
	files := map[string]string{}
	testenv.Must(t, fs.WalkDir(tree, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var data []byte
			data, err = fs.ReadFile(tree, name)
			files[name] = string(data)
		}
		return err
	}))
	return files
}

// statOf gives a file on the host in the form that the EROFS reader has.
func statOf(t *testing.T, path string, info fs.FileInfo) *erofs.Stat {
	st := info.Sys().(*syscall.Stat_t)
	stat := &erofs.Stat{
		Mode: info.Mode(), Rdev: uint32(st.Rdev), Ino: int64(st.Ino), UID: st.Uid, GID: st.Gid, Nlink: int(st.Nlink),
		Mtime: uint64(st.Mtim.Sec), MtimeNs: uint32(st.Mtim.Nsec), Xattrs: map[string]string{},
	}
	buffer := make([]byte, 1<<16)
	n, err := unix.Llistxattr(path, buffer)
	testenv.Must(t, err)
	for name := range strings.FieldsFuncSeq(string(buffer[:n]), func(r rune) bool { return r == 0 }) {
		n, err := unix.Lgetxattr(path, name, buffer)
		testenv.Must(t, err)
		stat.Xattrs[name] = string(buffer[:n])
	}
	// A host's own labels are no part of an image.
	delete(stat.Xattrs, "security.selinux")
	return stat
}

// describe has all that a tree holds but its directories' times, which a runtime leaves to chance.
func describe(t *testing.T, tree fs.FS, hostDir string) (lines []string) {
	firstNames := map[int64]string{}
	testenv.Must(t, fs.WalkDir(tree, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		info, err := fs.Lstat(tree, name)
		testenv.Must(t, err)
		st, ok := info.Sys().(*erofs.Stat)
		if !ok {
			st = statOf(t, filepath.Join(hostDir, name), info)
		}
		line := fmt.Sprintf("%s %v %d:%d %q", name, st.Mode, st.UID, st.GID, st.Xattrs)
		// The reader ends this name with a dot.
		line = strings.Replace(line, "posix_acl_access.", "posix_acl_access", 1)
		if !info.IsDir() {
			if firstNames[st.Ino] == "" {
				firstNames[st.Ino] = name
			}
			line += fmt.Sprintf(" at %d.%d, %d names from %s", st.Mtime, st.MtimeNs, st.Nlink, firstNames[st.Ino])
		}
		switch {
		case info.Mode().IsRegular():
			data, err := fs.ReadFile(tree, name)
			testenv.Must(t, err)
			line += fmt.Sprintf(", %d bytes %.6x", len(data), sha256.Sum256(data))
		case info.Mode()&fs.ModeSymlink != 0:
			target, err := fs.ReadLink(tree, name)
			testenv.Must(t, err)
			line += " -> " + target
		case info.Mode()&fs.ModeDevice != 0:
			line += fmt.Sprint(" device ", st.Rdev)
		}
		lines = append(lines, line)
		return nil
	}))
	return lines
}

// accessACL lets one more user read.
func accessACL(user uint32) string {
	acl := []byte{2, 0, 0, 0}
	for _, tag := range []uint16{1, 2, 4, 16, 32} {
		id := ^uint32(0)
		if tag == 2 {
			id = user
		}
		acl = binary.LittleEndian.AppendUint32(append(acl, byte(tag), 0, 4, 0), id)
	}
	return string(acl)
}

// randomLayer draws its names and contents from few enough that layers collide, and images share.
func randomLayer(random *rand.Rand) (entries []testimage.Entry) {
	randomPath := func() string {
		parts := make([]string, 1+random.IntN(3))
		for i := range parts {
			parts[i] = []string{"a", "b", "c", "!", strings.Repeat("é", 127)}[random.IntN(5)]
		}
		return strings.Join(parts, "/")
	}
	for range 1 + random.IntN(5) {
		name := randomPath()
		dir, base := path.Split(name)
		size := []int{0, 1, 4095, 4096, 4097, 70_000, 1100 << 10}[random.IntN(7)]
		e := file(name, testimage.Noise(random.Uint64N(3), size))
		switch random.IntN(13) {
		case 0, 1:
			e = file(name+"/", "")
		case 2:
			e = testimage.Symlink(name, []string{"/", "", "../"}[random.IntN(3)]+randomPath())
		case 3:
			entries = append(entries, file(dir+".wh."+base[:1], ""))
			continue
		case 4:
			// Builders put the marker straight after its directory, before the layer's own files.
			entries = append([]testimage.Entry{file(base+"/", ""), file(base+"/.wh..wh..opq", "")}, entries...)
			continue
		case 5:
			entries = append(entries, e)
			e = testimage.Link(randomPath(), name)
		case 6:
			e = testimage.Entry{Header: tar.Header{Typeflag: tar.TypeChar, Name: name, Devmajor: 1 + random.Int64N(4000), Devminor: random.Int64N(1 << 20)}}
		case 7:
			e = testimage.Entry{Header: tar.Header{Typeflag: tar.TypeFifo, Name: name}}
		case 8:
			// This directory takes several blocks.
			for i := range random.IntN(400) {
				entries = append(entries, file(fmt.Sprintf("many/%0*d", 1+i%30, i), fmt.Sprint(i%7)))
			}
		}
		e.Uid, e.Gid, e.Mode = random.IntN(3)<<random.IntN(20), random.IntN(3), 0o700|random.Int64N(0o10000)
		e.ModTime, e.Format = time.Unix(random.Int64N(1<<31), random.Int64N(1e9)), tar.FormatPAX
		e.PAXRecords = []map[string]string{
			nil, nil,
			{"SCHILY.xattr.user.a": testimage.Noise(1, 1+random.IntN(200)), "SCHILY.xattr.user.bb": "\x00"},
			{"SCHILY.xattr.security.capability": "\x01\x00\x00\x02\x00\x20" + strings.Repeat("\x00", 14)},
			{"SCHILY.xattr.system.posix_acl_access": accessACL(random.Uint32N(9))},
		}[random.IntN(5)]
		entries = append(entries, e)
	}
	// containerd gives a directory's time to whatever has its name at the layer's end.
	all := slices.Clone(entries)
	return slices.DeleteFunc(entries, func(e testimage.Entry) bool {
		return slices.ContainsFunc(all, func(other testimage.Entry) bool { return other.Name == e.Name+"/" })
	})
}

func fsck(t *testing.T, root string, devices []string) {
	t.Helper()
	args := []string{"--extract"}
	for _, device := range devices {
		args = append(args, "--device="+device)
	}
	if output, err := exec.Command(testimage.Program(t, "fsck.erofs"), append(args, root)...).CombinedOutput(); err != nil || len(output) > 0 {
		t.Errorf("fsck.erofs: %v: %s", err, output)
	}
}

func imageOf(t *testing.T, layers ...[]testimage.Entry) v1.Image {
	var compressed []v1.Layer
	for _, entries := range layers {
		compressed = append(compressed, testimage.Gzip(t, entries...))
	}
	return testimage.Image(t, v1.Config{}, compressed...)
}

func importAs(t *testing.T, store *images.Store, owner string, layers ...[]testimage.Entry) (images.Image, func(), error) {
	saved := testimage.DockerSave(t, map[string]v1.Image{"app:1": imageOf(t, layers...)})
	return store.Import(t.Context(), images.Archive{Owner: owner, Reader: bytes.NewReader(saved)}, nil)
}

// All the images are in one store, and some are collected meanwhile, so most of them point into others' packs.
func TestAPackedImageHoldsWhatContainerdUnpacks(t *testing.T) {
	testenv.Root(t)
	store, _ := open(t, images.Config{})
	var (
		bases    [][]testimage.Entry
		compared int
	)
	for seed := range uint64(150) {
		random, want := rand.New(rand.NewPCG(seed, 2)), t.TempDir()
		bases = append(bases, randomLayer(random))
		layers := [][]testimage.Entry{bases[random.IntN(len(bases))], randomLayer(random), randomLayer(random)}
		var refusal error
		for _, entries := range layers {
			if refusal == nil {
				_, refusal = archive.Apply(t.Context(), want, bytes.NewReader(testimage.Tar(t, entries...)))
			}
		}
		if refusal != nil {
			continue
		}
		image, release, err := importAs(t, store, "ann", layers...)
		if err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		testenv.Must(t, store.Collect(func() []string { return nil }))
		tree, unmount := mount(t, image.RootDisk, devices(t, store, image.RootDisk))
		testenv.SameLines(t, fmt.Sprint("the tree of seed ", seed), describe(t, tree, ""), describe(t, os.DirFS(want), want))
		unmount()
		fsck(t, image.RootDisk, devices(t, store, image.RootDisk))
		if random.IntN(2) == 0 {
			release()
		}
		compared++
	}
	if compared < 40 {
		t.Errorf("only %d images were ones that containerd takes", compared)
	}
}
