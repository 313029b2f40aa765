package e2e

import (
	"bytes"
	"crypto/md5"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/internal/nodeproc/holder"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// hold starts a process whose variable data has that many random MiB, and returns their checksum.
func (u *user) hold(sb warren.Sandbox, mib int) string {
	u.t.Helper()
	must(u.t, holder.Start(u.t.Context(), u.Client, sb.ID))
	// Rotating one random block is far quicker, under emulation, than the kernel's generator.
	u.ask(sb, fmt.Sprintf("len(data := bytearray(%d << 20)), len(block := os.urandom(1 << 20)), [data.__setitem__(slice(i << 20, i + 1 << 20), block[i:] + block[:i]) for i in range(%[1]d)]", mib))
	return u.held(sb)
}

func (u *user) held(sb warren.Sandbox) string { u.t.Helper(); return u.ask(sb, "zlib.crc32(data)") }

func (u *user) ask(sb warren.Sandbox, expression string) string {
	u.t.Helper()
	answer, err := holder.Ask(u.t.Context(), u.Client, sb.ID, expression)
	must(u.t, err)
	return answer
}

func (u *user) fork(sb warren.Sandbox, count int) []warren.Sandbox {
	u.t.Helper()
	children, err := u.ForkSandbox(u.t.Context(), sb.ID, count)
	must(u.t, err)
	testenv.Equal(u.t, "children", len(children), count)
	return children
}

func (u *user) remove(all ...warren.Sandbox) {
	u.t.Helper()
	for _, sb := range all {
		must(u.t, u.DeleteSandbox(u.t.Context(), sb.ID))
	}
}

// assetBytes is about what a node copies to its filesystem for the tools disk, and for the default image's compiler.
const assetBytes = 768 << 20

// nodeOn starts a node on a filesystem of its own, which has that size besides assetBytes.
func nodeOn(t *testing.T, kind string, size int64, args ...string) *nodeproc.Node {
	t.Helper()
	n := ownNode(t, filepath.Dir(testenv.Filesystem(t, kind, size+assetBytes)), args...)
	must(t, n.AwaitReady(t.Context()))
	return n
}

func TestCoreAForkKeepsProcessesFilesAndSettingsAndOutlivesItsParent(t *testing.T) {
	n := commonNode(t)
	leavesNothing(t, n, "through a pause and a second fork", func(t *testing.T) {
		u := newUser(t, n)
		parent := u.create(client.SandboxSpec{
			Name: "parent", IdleTTLSeconds: new(900), Labels: map[string]string{"run": "7"}, RunConfig: warren.RunConfig{EnvVars: map[string]string{"WHO": "me"}},
		})
		want := u.hold(parent, 4)
		u.ask(parent, `(log := open("/log", "wb", 0)).write(b"parent "), (gone := open("/gone", "w+")).write("unlinked"), os.remove("/gone")`)
		child := u.fork(parent, 1)[0]
		testenv.Equal(t, "its settings", []any{child.Status, child.ForkedFrom, child.Labels, child.IdleTTLSeconds, child.Replicas}, []any{warren.SandboxReady, parent.ID, parent.Labels, 900, 1})
		u.ask(parent, `log.write(b"went on")`)
		testenv.Equal(t, "the parent", u.sh(parent, "hostname; cat /log"), "parent\nparent went on")
		u.remove(parent)

		u.ask(child, `log.write(b"child ")`)
		must(t, u.PauseSandbox(t.Context(), child.ID))
		grandchild := u.fork(child, 1)[0]
		testenv.Equal(t, "a paused parent", u.status(child), warren.SandboxStopped)
		testenv.Equal(t, "the resumed child", u.held(child), want)
		u.remove(child)
		testenv.Equal(t, "memory and an open file", u.ask(grandchild, `zlib.crc32(data), log.write(b"grandchild"), gone.seek(0), gone.read()`), "("+want+", 10, 0, 'unlinked')")
		testenv.Equal(t, "its own names", u.sh(grandchild, "hostname; cat /etc/machine-id /log; echo , $WHO"),
			grandchild.Name+"\n"+strings.ReplaceAll(grandchild.ID, "-", "")+"\nparent child grandchild, me")
		u.remove(grandchild)
	})
}

func TestCapturesTenForksReadTheSameAndThenDiverge(t *testing.T) {
	t.Parallel()
	n := nodeOn(t, "xfs", 4<<30, "--default-memory", "512MiB")
	u := newUser(t, n)
	parent := u.create(client.SandboxSpec{})
	want := u.hold(parent, 256)
	u.sh(parent, "head -c 32M /dev/urandom >/file")
	file := u.sh(parent, "md5sum /file")
	children := u.fork(parent, 10)
	for i, child := range children {
		testenv.Equal(t, "the checksum", u.held(child), want)
		u.ask(child, fmt.Sprintf(`data.__setitem__(slice(0, 1), b"%d"), open("/mine", "wb", 0).write(b"%[1]d")`, i))
	}
	for i, child := range children {
		testenv.Equal(t, "what it wrote", u.ask(child, `chr(data[0]) + open("/mine").read()`), fmt.Sprint(i)+fmt.Sprint(i))
	}
	testenv.Equal(t, "the parent", u.held(parent)+u.sh(parent, "test ! -e /mine"), want)
	testenv.Equal(t, "the file from a child's disk", u.sh(children[9], "echo 3 >/proc/sys/vm/drop_caches; md5sum /file"), file)

	storage, err := n.Admin.Storage(t.Context())
	must(t, err)
	for _, item := range storage.Items {
		if item.Kind == "sandbox" && item.Bytes-item.SharedBytes > 16<<20 || !storage.Reflinks {
			t.Errorf("%+v doesn't share the parent's file", item)
		}
	}

	leavesNothing(t, n, "a fork that can't fit starts none", func(t *testing.T) {
		u := u.in(t)
		u.expect("POST", prefix+"/boxes/"+parent.ID+"/fork", `{"count":0}`, 422, "from 1 to 256")
		must(t, n.Restart(t.Context(), "--cpu-overcommit", fmt.Sprint(13.5/float64(runtime.NumCPU()))))
		_, err := u.ForkSandbox(t.Context(), parent.ID, 3)
		fails(t, err, warren.ErrNoCapacity, "--cpu-overcommit")
		u.remove(u.fork(parent, 2)...)
	})
}

func TestCapturesKeepALargeGuestIntact(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	sb := u.create(client.SandboxSpec{MemBytes: 4 << 30})
	want := u.hold(sb, 12)
	// change rewrites a part of the memory and of the disk. Every other time that is with zeros.
	change := func(u *user, round int) {
		u.t.Helper()
		testenv.Equal(u.t, fmt.Sprint("memory in round ", round), u.held(sb), want)
		fill := map[bool]string{true: "bytes(1 << 20)", false: "os.urandom(1 << 20)"}[round%2 == 0]
		want = u.ask(sb, fmt.Sprintf(`(data.__setitem__(slice(%d << 20, %[1]d + 1 << 20), %s), open("/rounds", "ab", 0).write(b"."), zlib.crc32(data))[2]`, round%12, fill))
	}
	t.Run("through five generations of forks", func(t *testing.T) {
		u := u.in(t)
		for generation := range 5 {
			change(u, generation)
			// Six clones of this much share a merged file, and one has a diff laid over its base.
			children := u.fork(sb, map[bool]int{true: 6, false: 1}[generation == 1])
			u.remove(append(children[1:], sb)...)
			sb = children[0]
		}
	})
	t.Run("through twenty pauses", func(t *testing.T) {
		u := u.in(t)
		for cycle := range 20 {
			change(u, 5+cycle)
			must(t, u.PauseSandbox(t.Context(), sb.ID))
		}
		testenv.Equal(t, "memory", u.held(sb), want)
		testenv.Equal(t, "the disk", u.sh(sb, "sync; echo 3 >/proc/sys/vm/drop_caches; cat /rounds"), strings.Repeat(".", 25))
	})
}

// writer fills a file with numbered blocks, round after round, and prints the count of those that are written.
const writer = `
import itertools, os
f = os.open("/blocks", os.O_RDWR | os.O_CREAT)
for n in itertools.count():
    if os.path.exists("/enough"):
        break
    os.pwrite(f, b"%015d\n" % n * 4096, n % 256 << 16)
    if n % 16 == 0:
        os.fsync(f)
    print(n, "x" * 2000, flush=True)
`

// checkBlocks reads the blocks from the disk itself, and prints the newest. All must be whole, and in sequence.
const checkBlocks = `sync; echo 3 >/proc/sys/vm/drop_caches; python3 -c '
data = open("/blocks", "rb").read()
blocks = [data[i:i + 65536] for i in range(0, len(data), 65536)]
assert all(b == b[:16] * 4096 for b in blocks)
numbers = sorted(int(b[:16]) for b in blocks)
assert numbers == list(range(numbers[0], numbers[-1] + 1))
print(numbers[-1])'`

func TestCapturesInTheMiddleOfWritingAndStreaming(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	parent := u.create(client.SandboxSpec{})
	stream := u.socket(parent, fmt.Sprintf(`{"type":"execute","command_id":"writer","timeout_seconds":0,"argv":["python3","-c",%q]}`, writer))
	for strings.Count(stream.stdout.String(), "\n") < 100 {
		stream.until("stdout")
	}
	body, feed := io.Pipe()
	content := make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	uploaded := make(chan error, 1)
	go func() { uploaded <- u.Upload(t.Context(), parent.ID, "/upload", body, client.UploadOptions{}) }()
	_, err := feed.Write(content[:3<<20])
	must(t, err)

	child := u.fork(parent, 1)[0]
	disk := u.capture(parent, client.CaptureSpec{Name: "busy"})
	_, err = io.Copy(feed, bytes.NewReader(content[3<<20:]))
	must(t, errors.Join(err, feed.Close(), <-uploaded))
	testenv.Equal(t, "the parent's upload", u.sh(parent, "md5sum </upload"), fmt.Sprintf("%x  -", md5.Sum(content)))

	// The parent's stream has gone on unbroken, and the child's can be taken up.
	for sb, s := range map[*warren.Sandbox]*socket{&parent: stream, &child: u.socket(child, `{"type":"reconnect","command_id":"writer"}`)} {
		u.sh(*sb, "touch /enough")
		testenv.Equal(t, "the exit code", s.until("exit").ExitCode, 0)
		lines := strings.Split(strings.TrimSpace(s.stdout.String()), "\n")[1:]
		last, _ := strconv.Atoi(u.sh(*sb, checkBlocks))
		for i, line := range lines {
			if line != fmt.Sprint(last-len(lines)+1+i, " ", strings.Repeat("x", 2000)) {
				t.Fatalf("line %d of %d is %.20q, and the last block is %d", i, len(lines), line, last)
			}
		}
	}
	testenv.Equal(t, "the child's half of an upload", u.sh(child, "ls -A / | grep -c upload || true"), "0")
	if newest, _ := strconv.Atoi(u.sh(u.create(client.SandboxSpec{Snapshot: disk.ID, ColdBoot: true}), checkBlocks)); newest < 99 {
		t.Errorf("the captured disk ends at block %d, and 99 had been written before", newest)
	}
}

func TestCapturesGiveALoopOnUrandomDifferentBytesInEachClone(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	parent := u.create(client.SandboxSpec{Name: "parent"})
	// A read that follows a new hostname began after the thaw. The parent's name never changes, so all its reads count.
	u.sh(parent, `nice python3 -c '
import os
f, log, counts = os.open("/dev/urandom", os.O_RDONLY), open("/dev/shm/reads", "w", 1), {}
while not os.path.exists("/enough") and counts.get(name := os.uname().nodename, 0) < (500 if name != "parent" else 1e9):
    counts[name] = counts.get(name, 0) + 1
    print(name, os.read(f, 16).hex(), os.getrandom(16).hex(), file=log)
' &>/dev/null & until [ -s /dev/shm/reads ]; do sleep 0.1; done`)
	// A young kernel reseeds itself every few seconds, which can hide the fault in any one fork.
	clones := slices.Concat(u.fork(parent, 2), u.fork(parent, 2), u.fork(parent, 2), []warren.Sandbox{parent})
	seen := map[string]string{}
	for _, sb := range clones {
		wait := "while pgrep python3 >/dev/null; do sleep 0.1; done; "
		if sb.ID == parent.ID {
			wait = "touch /enough; " + wait
		}
		reads := strings.Fields(u.sh(sb, wait+`grep "^$(hostname) " /dev/shm/reads | cut -d' ' -f2-`))
		if len(reads) < 1000 && sb.ID != parent.ID {
			t.Errorf("%s made %d reads", sb.Name, len(reads))
		}
		for _, read := range reads {
			if other := seen[read]; other != "" {
				t.Fatalf("%s and %s both read %s", other, sb.Name, read)
			}
			seen[read] = sb.Name
		}
	}
}
