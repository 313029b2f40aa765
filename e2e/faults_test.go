package e2e

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

func hasNoSandboxes(t *testing.T, u *user) {
	t.Helper()
	testenv.Eventually(t, "no sandbox is listed", func() bool {
		sandboxes, err := u.Sandboxes(t.Context(), client.Filter{})
		return err == nil && len(sandboxes) == 0
	})
}

func TestFaultsNameTheirCauseAndLeaveNothing(t *testing.T) {
	n := commonNode(t)
	u, registry := newUser(t, n), testimage.NewRegistry(t, false)
	good := testimage.Gzip(t, testimage.File("good", "this layer is sound"))
	corrupt := testimage.Gzip(t, testimage.File("file", strings.Repeat("to be corrupted ", 100)))
	push := func(name string, layer v1.Layer) string {
		return registry.Push(t, name, testimage.Image(t, v1.Config{}, good, layer))
	}
	for name, c := range map[string]struct {
		image string
		says  []string
	}{
		"a missing image":       {registry.Host + "/absent:1", []string{"absent:1", "the registry doesn't have it"}},
		"a corrupt layer":       {push("corrupt:1", corrupt), []string{"layer 2", "corrupt"}},
		"a layer with ../ path": {push("escape:1", testimage.Gzip(t, testimage.File("../../escaped", "x"))), []string{"layer 2", "../../escaped"}},
	} {
		leavesNothing(t, n, name, func(t *testing.T) {
			if name == "a corrupt layer" {
				registry.Corrupt(t, corrupt)
			}
			snapshot, err := u.in(t).snapshot(client.SnapshotSpec{Name: "bad", Image: c.image})
			fails(t, err, nil, c.says...)
			_, err = u.CreateSandbox(t.Context(), client.SandboxSpec{Snapshot: snapshot.ID})
			fails(t, err, warren.ErrConflict, c.says...)
		})
	}

	leavesNothing(t, n, "an archive that is none", func(t *testing.T) {
		_, err := u.ImportSnapshot(t.Context(), client.ImportSpec{Name: "bad"}, strings.NewReader("plain text"))
		fails(t, err, warren.ErrInvalid, "isn't a whole OCI layout")
	})

	leavesNothing(t, n, "a sandbox too big for the node", func(t *testing.T) {
		for field, value := range map[string]string{"vcpus": "4096", "cpu_millicores": "4096000", "mem_bytes": "9223372036854775807", "fs_capacity_bytes": "1125899906842624"} {
			u.in(t).expect("POST", prefix+"/boxes", `{"`+field+`":`+value+`}`, 422, "too big for the node", "value_error")
		}
	})

	leavesNothing(t, n, "a malformed request", func(t *testing.T) {
		for body, says := range map[string]string{
			`{"name":`: "not valid JSON", `[]`: "JSON object", `{"vcpus":"two"}`: "vcpus needs a whole number", `{"vcpu":1}`: "unknown field",
			`{"name":"../x"}`: "can't be a name", `{"mem_bytes":1024}`: "128 MiB", `{"vcpus":0}`: "at least 1", `{"idle_ttl_seconds":-1}`: "idle_ttl_seconds",
			`{"run_config":{"work_dir":"here"}}`: "absolute", `{"env_vars":{"A=B":"c"}}`: "A=B", `{"architecture":"arm64"}`: "arm64",
			`{"snapshot":"a","snapshot_name":"b"}`: "only one", `{"labels":{"":"x"}}`: "labels", `{"timeout":-1}`: "timeout",
		} {
			u.in(t).expect("POST", prefix+"/boxes", body, 422, says, "value_error")
		}
	})

	// A shape that has no template yet can't be ready this soon.
	leavesNothing(t, n, "a create that times out", func(t *testing.T) {
		u.in(t).expect("POST", prefix+"/boxes", `{"mem_bytes":203423744,"timeout":0.3}`, 408, "timeout of 300ms")
		hasNoSandboxes(t, u)
	})

	leavesNothing(t, n, "a create whose caller leaves", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		_, err := u.CreateSandbox(ctx, client.SandboxSpec{ColdBoot: true})
		fails(t, err, context.DeadlineExceeded)
		hasNoSandboxes(t, u)
	})
}

func TestAGuestThatNeverAnswers(t *testing.T) {
	testenv.Assets(t)
	// As init, BusyBox waits for ever and listens to nothing.
	n := ownNode(t, t.TempDir(), "--guest-binary", testimage.Program(t, "busybox"), "--boot-timeout", "8s")
	u := newUser(t, n)
	_, err := u.CreateSandbox(t.Context(), client.SandboxSpec{})
	fails(t, err, warren.ErrBootFailed, "never answered", "8s")
	hasNoSandboxes(t, u)
	testenv.Eventually(t, "only the default image is left", func() bool { return len(belongings(n)) == 1 })
	testenv.Eventually(t, "the node says why it isn't ready", func() bool {
		r := u.call("GET", "/readyz", "")
		return r.status == 503 && strings.Contains(r.body, "never answered")
	})
}

func TestAFullDisk(t *testing.T) {
	t.Parallel()
	testenv.Assets(t)
	dir := t.TempDir()
	data := filepath.Join(dir, "data")
	must(t, os.Mkdir(data, 0o700))
	must(t, cowfs.NewDisk(t.Context(), data+".disk", 700<<20+assetBytes))
	if output, err := exec.Command("mount", "-o", "loop", data+".disk", data).CombinedOutput(); err != nil {
		t.Fatalf("mount: %v: %s", err, output)
	}
	t.Cleanup(func() { must(t, syscall.Unmount(data, syscall.MNT_DETACH)) })
	n := ownNode(t, dir, "--min-free-disk", "32MiB", "--memory-overcommit", "1")
	must(t, n.AwaitReady(t.Context()))
	u := newUser(t, n)
	survivor, doomed := u.create(client.SandboxSpec{}), u.create(client.SandboxSpec{})
	archive := testimage.DockerSave(t, map[string]v1.Image{"example.com/one:1": testimage.Image(t, v1.Config{}, testimage.Gzip(t, testimage.BusyBox(t)...))})

	filler, err := os.Create(filepath.Join(data, "filler"))
	must(t, err)
	defer filler.Close()
	fill := func(leave int64) {
		zeros, err := os.Open("/dev/zero")
		must(t, err)
		defer zeros.Close()
		// A sync gives back what the filesystem had set aside for delayed writes.
		for range 3 {
			_, err = io.Copy(filler, zeros)
			fails(t, err, syscall.ENOSPC)
			must(t, filler.Sync())
		}
		size, _ := filler.Seek(-leave, io.SeekEnd)
		must(t, errors.Join(filler.Truncate(size), filler.Sync()))
	}

	fill(40 << 20)
	leavesNothing(t, n, "fails a template that outgrows it", func(t *testing.T) {
		_, err := u.CreateSandbox(t.Context(), client.SandboxSpec{MemBytes: 512 << 20})
		fails(t, err, warren.ErrNoCapacity, "disk is full")
	})
	fill(0)
	leavesNothing(t, n, "refuses a create and an import", func(t *testing.T) {
		_, err := u.CreateSandbox(t.Context(), client.SandboxSpec{})
		fails(t, err, warren.ErrNoCapacity, "disk is full")
		_, err = u.ImportSnapshot(t.Context(), client.ImportSpec{Name: "a"}, bytes.NewReader(archive))
		fails(t, err, warren.ErrNoCapacity, "full")
	})
	u.remove(doomed)
	fill(0)
	// With nothing left, a guest's write must wait, and not fail.
	_, err = u.Run(t.Context(), survivor.ID, client.Command{Line: "head -c 8M /dev/urandom >/written; sync"})
	fails(t, err, nil, "disk is full", "held")
	u.awaitShown(survivor, warren.SandboxUnreachable)

	must(t, errors.Join(filler.Truncate(0), filler.Sync()))
	u.awaitShown(survivor, warren.SandboxReady)
	testenv.Equal(t, "a running sandbox", u.sh(survivor, "echo alive"), "alive")
	u.isUndamaged(survivor)
	testenv.Equal(t, "a new sandbox", u.sh(u.create(client.SandboxSpec{}), "echo again"), "again")
	nodes, err := u.Nodes(t.Context())
	must(t, err)
	_, err = u.CreateSandbox(t.Context(), client.SandboxSpec{MemBytes: nodes[0].MemBytes - 4<<20})
	fails(t, err, warren.ErrNoCapacity, "the node is full", "--memory-overcommit")
}
