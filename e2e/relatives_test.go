package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/containerd/containerd/v2/pkg/archive"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

const largeBytes = 5 << 20

// large is a file that related images have in common.
func large(name string) testimage.Entry { return testimage.File(name, testimage.Noise(1, largeBytes)) }

// shellBase has a shell and the large file, and any more.
func shellBase(t *testing.T, more ...testimage.Entry) v1.Layer {
	applets := testimage.BusyBox(t, "sh", "cat", "grep", "sha256sum", "sleep", "mkfifo", "head", "mkdir")
	return testimage.Gzip(t, slices.Concat(applets, []testimage.Entry{large("large"), testimage.File("run/", "")}, more)...)
}

// pull makes a snapshot of some layers.
func (u *user) pull(registry *testimage.Registry, name string, layers ...v1.Layer) warren.Snapshot {
	u.t.Helper()
	s, err := u.snapshot(client.SnapshotSpec{Name: name, Image: registry.Push(u.t, name+":1", testimage.Image(u.t, v1.Config{}, layers...))})
	must(u.t, err)
	return s
}

func (u *user) readsLarge(sb warren.Sandbox, path string) {
	u.t.Helper()
	testenv.Equal(u.t, path, u.sh(sb, "sha256sum <"+path), fmt.Sprintf("%x  -", sha256.Sum256([]byte(large("").Body))))
}

// canFind reports whether a sandbox's root finds a text on any device but its writable disk.
func (u *user) canFind(sb warren.Sandbox, text string) bool {
	u.t.Helper()
	// The tools disk is the node's, and is large.
	return u.sh(sb, "for d in /dev/pmem* /dev/vd[c-z]; do grep -ls "+text+" $d; done; true") != ""
}

func packedMiB(n *nodeproc.Node) int64 {
	return cowfs.Allocated(filepath.Join(n.FilesDir(), "images/packs")) >> 20
}

func TestCoreRelatedImagesShareTheirFilesAndOutliveEachOther(t *testing.T) {
	n := commonNode(t)
	u, registry := newUser(t, n), testimage.NewRegistry(t, false)
	before := packedMiB(n)
	u.pull(registry, "first", shellBase(t))
	charged := u.quota().Used.FSCapacityBytes
	applets := testimage.BusyBox(t, "sh", "cat", "sha256sum", "sleep", "mkfifo", "head")
	second := u.pull(registry, "second", testimage.Zstd(t, append(applets, large("moved"), testimage.File("run/", ""), testimage.File("own", "text"))...))
	if added := u.quota().Used.FSCapacityBytes - charged; second.FSUsedBytes < largeBytes || added > 1<<20 {
		t.Errorf("an image of %d bytes, whose files its owner has, added %d to the quota", second.FSUsedBytes, added)
	}
	storage, err := n.Admin.Storage(t.Context())
	must(t, err)
	item := storage.Items[slices.IndexFunc(storage.Items, func(item warren.StorageItem) bool { return item.Name == "second" })]
	if item.Kind != "image" || item.SharedBytes < largeBytes || item.Bytes-item.SharedBytes > 1<<20 {
		t.Errorf("the node shows it as %+v", item)
	}

	sb := u.create(client.SandboxSpec{Snapshot: "second"})
	testenv.Equal(t, "whether its first use made a template", strings.Contains(readTemplates(t, n), second.ID), false)
	must(t, u.DeleteSnapshot(t.Context(), "first"))
	u.readsLarge(sb, "/moved")
	recall := u.remember(sb)
	child := u.fork(sb, 1)[0]
	u.readsLarge(child, "/moved")
	u.pauseAndResume(sb)
	recall(u)
	testenv.Equal(t, "its own file", u.sh(sb, "cat /own"), "text")

	u.remove(sb, child)
	must(t, u.DeleteSnapshot(t.Context(), "second"))
	testenv.Eventually(t, "the room is back", func() bool { return packedMiB(n) <= before })
}

func TestLongAnImageThatIsUsedAgainGetsATemplateAndSurvivesRestarts(t *testing.T) {
	t.Parallel()
	n := ownNode(t, t.TempDir())
	u, registry := newUser(t, n), testimage.NewRegistry(t, false)
	// Each of these layers gets a pack, up to the bound on new ones.
	layers := []v1.Layer{shellBase(t, testimage.File("dir/kept", "lower"))}
	for seed := range uint64(8) {
		layers = append(layers, testimage.Zstd(t, testimage.File(fmt.Sprint("part-", seed), testimage.Noise(2+seed, 4<<20))))
	}
	s := u.pull(registry, "app", layers...)
	const sums = "cat /part-* | sha256sum"
	first := u.create(client.SandboxSpec{Snapshot: "app"})
	want := u.sh(first, "echo upper >>/dir/kept; "+sums)
	testenv.Eventually(t, "the image has a template", func() bool {
		u.remove(u.create(client.SandboxSpec{Snapshot: "app"}))
		return strings.Contains(n.Log(), `"built a template" snapshot=`+s.ID)
	})
	cloned := u.create(client.SandboxSpec{Snapshot: "app"})
	testenv.Equal(t, "a clone of that", u.sh(cloned, sums), want)

	// Without its image, the machine and then its saved memory are all that keep the files.
	recall := u.remember(cloned)
	u.shutDownAndAwait(first)
	n.Signal(syscall.SIGKILL)
	disks, _ := filepath.Glob(filepath.Join(n.FilesDir(), "images/disks/*/root.erofs"))
	must(t, os.RemoveAll(filepath.Dir(disks[0])))
	must(t, n.Start(t.Context()))
	must(t, u.DeleteSnapshot(t.Context(), u.pull(registry, "collected", shellBase(t)).ID))
	must(t, u.PauseSandbox(t.Context(), cloned.ID))
	must(t, n.Restart(t.Context()))
	recall(u)
	testenv.Equal(t, "a resumed sandbox", u.sh(cloned, sums), want)
	testenv.Equal(t, "a boot of a disk on the image, pulled again", u.sh(first, "cat /dir/kept; "+sums), "lowerupper\n"+want)
}

func TestLongImagesWithALargePackShareATemplateThatHasItsDevice(t *testing.T) {
	if testenv.VMM() != "cloud-hypervisor" {
		t.Skip("only Cloud Hypervisor has such templates; `make test-lab-captures` runs this")
	}
	n := ownNode(t, t.TempDir(), "--root-device", "pmem")
	u, registry := newUser(t, n), testimage.NewRegistry(t, false)
	base := shellBase(t, testimage.File("zeros", string(make([]byte, 128<<20))))
	relative := func(name string) warren.Sandbox {
		u.pull(registry, name, base, testimage.Gzip(t, testimage.File("own", name)))
		return u.create(client.SandboxSpec{Snapshot: name})
	}
	blanks := func() (paths []string) {
		templates, _ := filepath.Glob(filepath.Join(n.FilesDir(), "templates/*"))
		return slices.DeleteFunc(templates, func(path string) bool { return !isBlankTemplate(path) })
	}
	for _, name := range []string{"first", "second"} {
		u.remove(relative(name))
	}
	plain := blanks()
	testenv.Equal(t, "blank templates after two images", len(plain), 1)
	u.remove(relative("third"))
	testenv.Eventually(t, "there is a second", func() bool { return strings.Count(n.Log(), `"built a template" snapshot=""`) == 2 })

	sb := relative("fourth")
	withPack := slices.DeleteFunc(blanks(), func(path string) bool { return path == plain[0] })[0]
	want, err := os.Stat(filepath.Join(withPack, "memory"))
	must(t, err)
	got, err := os.Stat(filepath.Join(n.FilesDir(), "sandboxes", sb.ID, "machine-1/origin/memory"))
	must(t, err)
	testenv.Equal(t, "whether it is a clone of that", os.SameFile(got, want), true)
	recall := u.remember(sb)
	u.pauseAndResume(sb)
	recall(u)
	u.readsLarge(sb, "/large")
	testenv.Equal(t, "its own file", u.sh(sb, "cat /own"), "fourth")
}

func TestLongAGuestsRootFindsNothingThatItsOwnerCouldNotPull(t *testing.T) {
	t.Parallel()
	n := ownNode(t, t.TempDir())
	ann, bob, registry := newUser(t, n), newUser(t, n), testimage.NewRegistry(t, false)
	secret, shown := rand.Text(), rand.Text()
	base := shellBase(t, testimage.File("secret", "\n"+secret+"\n"), testimage.File("shown", "\n"+shown+"\n"))
	ann.pull(registry, "private", base)
	cleaned := ann.pull(registry, "cleaned", base, testimage.Gzip(t, testimage.File(".wh.secret", "")))
	finds := func(u *user, sb warren.Sandbox) []bool { return []bool{u.canFind(sb, shown), u.canFind(sb, secret)} }
	testenv.Equal(t, "what the owner of both finds", finds(ann, ann.create(client.SandboxSpec{Snapshot: "cleaned"})), []bool{true, true})

	bob.pull(registry, "own", shellBase(t, testimage.File("shown", "\n"+shown+"\n")))
	testenv.Equal(t, "another user with some of the same files", finds(bob, bob.create(client.SandboxSpec{Snapshot: "own"})), []bool{true, false})

	_, err := ann.UpdateSnapshot(t.Context(), cleaned.ID, client.SnapshotUpdate{Shared: new(true)})
	must(t, err)
	guest := bob.create(client.SandboxSpec{Snapshot: cleaned.ID})
	testenv.Equal(t, "a user of the shared snapshot", finds(bob, guest), []bool{true, false})
	taken := bob.capture(guest, client.CaptureSpec{Name: "taken", Memory: true})
	again := bob.create(client.SandboxSpec{Snapshot: taken.ID})
	testenv.Equal(t, "a user of their own capture of it", finds(bob, again), []bool{true, false})
	bob.readsLarge(again, "/large")
}

func TestClusterPullsALayerOnceAndSendsOnlyNewFiles(t *testing.T) {
	f := newFleet(t)
	registry := testimage.NewRegistry(t, false)
	var downloaded atomic.Int64
	relay := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: registry.Host})
	relay.ModifyResponse = func(resp *http.Response) error {
		downloaded.Add(max(resp.ContentLength, 0))
		return nil
	}
	listener, err := net.Listen("tcp", f.lan.IP+":0")
	must(t, err)
	defer listener.Close()
	go http.Serve(listener, relay) //nolint:errcheck // It ends with the test.
	host := listener.Addr().String()
	f.args = append(f.args, "--insecure-registry", host)
	a, b, c := f.three()
	u, base := newUser(t, a.Node), shellBase(t)
	pull := func(m *member, name string, layers ...v1.Layer) {
		registry.Push(t, name+":1", testimage.Image(t, v1.Config{}, append(layers, testimage.Gzip(t, testimage.File("name", name)))...))
		_, err := u.via(m).snapshot(client.SnapshotSpec{Name: name, Image: host + "/" + name + ":1"})
		must(t, err)
	}
	var pulls sync.WaitGroup
	for _, m := range f.nodes {
		pulls.Go(func() { pull(m, "from-"+m.name, base) })
	}
	pulls.Wait()
	if size, _ := base.Size(); downloaded.Load() > size*11/10 {
		t.Errorf("three nodes downloaded %d bytes for a layer of %d", downloaded.Load(), size)
	}

	const received = `warren_replication_bytes_total{direction="received"}`
	before := b.metric(t, received)
	pull(a, "moved", testimage.Zstd(t, append(testimage.BusyBox(t, "sh", "cat", "sha256sum", "sleep", "mkfifo", "head"), large("moved"), testimage.File("run/", ""))...))
	sb := u.create(client.SandboxSpec{Snapshot: "moved", Node: "b"})
	if got := b.metric(t, received) - before; got == 0 || got > 1<<20 {
		t.Errorf("a node was sent %.0f bytes for an image whose files it had", got)
	}
	recall := u.remember(sb)
	_, err = u.MoveSandbox(t.Context(), sb.ID, c.name)
	must(t, err)
	recall(u)
	u.readsLarge(sb, "/moved")
}

// listTree describes all of a root but what the agent adds or mounts. The archive's hash covers contents, hard links and attributes.
const listTree = `cd / && export LC_ALL=C && find bin boot etc home lib lib64 opt root sbin srv usr var special \
  \( -path usr/lib/modules -o -path usr/local/share/ca-certificates -o -path etc/ssl -o -path etc/pki -o -path etc/firefox -o -path etc/warren -o -path etc/skel/.pki -o -path etc/hosts -o -path etc/hostname \
  -o -path etc/resolv.conf -o -path etc/machine-id -o -path etc/mtab -o -path root/.pki -o -path var/lib/docker -o -path var/lib/containerd \
  -o -path var/lib/buildkit -o -path var/lib/containers -o -path var/lib/rancher -o -path var/lib/ext4 \) -prune -o -print | sort >/tmp/names
while read -r name; do [ -d "$name" ] && [ ! -L "$name" ] || printf '%s\0' "$name"; done </tmp/names | xargs -0 stat -c '%n %y %h %s'
xargs -d '\n' stat -c '%N %f %u %g %t %T' </tmp/names
tar --no-recursion --verbatim-files-from -T /tmp/names --numeric-owner --xattrs --xattrs-include='user.*' --xattrs-include='security.capability' --acls \
  --mtime=@0 --pax-option=delete=atime,delete=ctime,exthdr.name=x,exthdr.mtime=0 -cf - | sha256sum`

func TestContainersImageOfDebianIsInAGuestAsContainerdUnpacksIt(t *testing.T) {
	special := testimage.File("special/capable", "text")
	special.Mode, special.Uid, special.Format = 0o4750, 70000, tar.FormatPAX
	special.PAXRecords = map[string]string{
		"SCHILY.xattr.user.note":           "kept",
		"SCHILY.xattr.security.capability": "\x01\x00\x00\x02\x00\x20" + strings.Repeat("\x00", 14),
		"SCHILY.xattr.system.posix_acl_access": "\x02\x00\x00\x00\x01\x00\x07\x00\xff\xff\xff\xff\x02\x00\x04\x00\x09\x00\x00\x00" +
			"\x04\x00\x05\x00\xff\xff\xff\xff\x10\x00\x05\x00\xff\xff\xff\xff\x20\x00\x00\x00\xff\xff\xff\xff",
	}
	top := testimage.Gzip(t, testimage.File("special/", ""), special, testimage.Link("special/twin", "usr/bin/perl"),
		testimage.Symlink("special/long", strings.Repeat("far/", 1000)), testimage.File("special/zeros", string(make([]byte, 3<<20))),
		testimage.Entry{Header: tar.Header{Typeflag: tar.TypeBlock, Name: "special/disk", Devmajor: 259, Devminor: 70000, Mode: 0o640}},
		testimage.File("usr/share/.wh.doc", ""), testimage.File("usr/share/locale/.wh..wh..opq", ""), testimage.File("etc/issue", "replaced"))
	layers, err := debianImage(t, "docker", v1.Config{}).Layers()
	must(t, err)
	layers = append(layers, top)
	unpacked := t.TempDir()
	for _, layer := range layers {
		plain, err := layer.Uncompressed()
		must(t, err)
		_, err = archive.Apply(t.Context(), unpacked, plain)
		must(t, err)
	}
	var complaints bytes.Buffer
	list := exec.Command("chroot", unpacked, "bash", "-c", listTree)
	list.Stderr = &complaints
	want, err := list.Output()
	if err != nil || complaints.Len() > 0 {
		t.Fatalf("%v: %s", err, &complaints)
	}

	u := newUser(t, commonNode(t))
	u.pull(testimage.NewRegistry(t, false), "debian", layers...)
	sb := u.create(client.SandboxSpec{Snapshot: "debian"})
	u.slowly(sb, "{ "+listTree+"; } >/tmp/tree")
	got := u.sh(sb, "gzip -c /tmp/tree | base64")
	decode := exec.Command("sh", "-c", "base64 -d | gzip -d")
	decode.Stdin = strings.NewReader(got)
	text, err := decode.Output()
	must(t, err)
	wantLines := strings.Split(string(want), "\n")
	testenv.SameLines(t, "the guest's tree", strings.Split(string(text), "\n"), wantLines)
	testenv.Equal(t, "whether the tree is a whole Debian", len(wantLines) > 5000, true)
}

func TestUpgradeKeepsFlattenedImagesWithTheirSavedMemory(t *testing.T) {
	old := previousRelease(t)
	n := describeNode(t, t.TempDir(), small...)
	n.Bin = old
	t.Cleanup(func() { must(t, n.Close()) })
	must(t, n.Start(t.Context()))
	u, registry := newUser(t, n), testimage.NewRegistry(t, false)
	u.pull(registry, "app", shellBase(t))
	paused, stopped := u.create(client.SandboxSpec{Snapshot: "app"}), u.create(client.SandboxSpec{Snapshot: "app"})
	recall := u.remember(paused)
	saved := u.capture(paused, client.CaptureSpec{Name: "saved", Memory: true})
	must(t, u.PauseSandbox(t.Context(), paused.ID))
	u.sh(stopped, "echo kept >/file")
	u.shutDownAndAwait(stopped)

	n.Bin = testenv.Bin(t)
	must(t, n.Restart(t.Context()))
	u.pull(registry, "relative", shellBase(t))
	recall(u)
	testenv.Equal(t, "the stopped sandbox's file", u.sh(stopped, "cat /file"), "kept")
	for _, snapshot := range []string{"app", saved.ID, "relative"} {
		u.readsLarge(u.create(client.SandboxSpec{Snapshot: snapshot}), "/large")
	}
}
