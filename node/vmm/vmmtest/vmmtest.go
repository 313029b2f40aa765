// Package vmmtest boots real machines for tests, on the driver under test.
//
// It is implementation, and no part of Warren's Go API.
package vmmtest

import (
	"bytes"
	"context"
	"crypto/rand"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node/drivers"
	"github.com/warren-sandbox/warren/node/vmm"
)

// Small is the shape that most tests use.
var Small = warren.Shape{VCPUs: 1, MemBytes: 256 << 20, FSCapacityBytes: 256 << 20}

// Bench is a host with the default image at hand.
type Bench struct {
	*vmm.Host
	Dir, Root string
}

// New returns a Bench that is cleared away when the test ends.
func New(t testing.TB) *Bench {
	t.Helper()
	a, err := assets.Load(testenv.Assets(t))
	testenv.Must(t, err)
	dir, agent := t.TempDir(), filepath.Join(testenv.Bin(t), "warren-guest")
	builds := drivers.Config{Assets: a, GuestBinary: agent, DataDir: dir, BootTimeout: 5 * time.Minute, Log: slog.Default()}
	driver, err := drivers.Open(t.Context(), testenv.VMM(), builds)
	testenv.Must(t, err)
	image, err := images.ReadDir(a.DefaultImage)
	testenv.Must(t, err)

	b := &Bench{Dir: dir, Root: filepath.Join(dir, "root")}
	config := vmm.Config{
		Driver: driver, RootDevice: vmm.RootDevice(testenv.RootDevice()), Scope: dir,
		Kernel: filepath.Join(dir, "kernel"), Initramfs: filepath.Join(dir, "initramfs"), Log: slog.Default(),
	}
	if a.Tools != "" {
		config.Tools = filepath.Join(dir, "tools")
		testenv.Must(t, cowfs.Share(t.Context(), a.Tools, config.Tools))
	}
	var initramfs bytes.Buffer
	testenv.Must(t, a.WriteInitramfs(&initramfs, agent))
	testenv.Must(t, os.WriteFile(config.Initramfs, initramfs.Bytes(), 0o444))
	testenv.Must(t, cowfs.Share(t.Context(), a.Kernel, config.Kernel))
	testenv.Must(t, cowfs.Share(t.Context(), image.RootDisk, b.Root))
	b.Host, err = vmm.NewHost(config)
	testenv.Must(t, err)
	t.Cleanup(b.Close)
	return b
}

// Spec describes a machine with an empty disk.
func (b *Bench) Spec(t testing.TB, origin vmm.Origin, shape warren.Shape) vmm.Spec {
	t.Helper()
	s := b.place()
	s.Origin, s.Shape = origin, shape
	testenv.Must(t, cowfs.NewDisk(t.Context(), s.Disk, shape.FSCapacityBytes))
	return s
}

func (b *Bench) place() vmm.Spec {
	base := filepath.Join(b.Dir, rand.Text())
	return vmm.Spec{Dir: base, Root: b.Root, Disk: base + ".disk", Console: vmm.Console(base + ".log")}
}

// Guest is a machine whose agent has answered.
type Guest struct {
	*vmm.Machine
	Agent *client.Client
	Spec  vmm.Spec
}

// Run starts a machine, and gives it an identity with that hostname.
func (b *Bench) Run(t testing.TB, s vmm.Spec, hostname string) *Guest {
	t.Helper()
	m, err := b.Start(t.Context(), s)
	testenv.Must(t, err)
	g := &Guest{Machine: m, Agent: client.New(m.Dial), Spec: s}
	t.Cleanup(func() { testenv.Must(t, g.Destroy(context.Background())) })
	ctx, cancel := m.While(t.Context())
	defer cancel()
	_, err = g.Agent.Hello(ctx)
	testenv.Must(t, err)
	id := wire.Identity{Entropy: []byte(rand.Text() + rand.Text()), Time: time.Now(), Hostname: hostname, HangUp: true}
	testenv.Must(t, g.Agent.AfterRestore(ctx, id))
	return g
}

// Template freezes and saves a guest, and returns what describes a new clone of it.
func (b *Bench) Template(t testing.TB, g *Guest) func() vmm.Spec {
	t.Helper()
	dir := g.Spec.Dir + ".template"
	testenv.Must(t, os.Mkdir(dir, 0o700))
	testenv.Must(t, g.Agent.Freeze(t.Context(), wire.Never))
	testenv.Must(t, g.SaveTemplate(t.Context(), dir))
	testenv.Must(t, g.Destroy(t.Context()))
	return func() vmm.Spec {
		s := b.place()
		s.Origin, s.Shape, s.Template = vmm.Clone, g.Spec.Shape, dir
		testenv.Must(t, cowfs.Clone(t.Context(), g.Spec.Disk, s.Disk))
		return s
	}
}

// Capture saves a guest that then runs on, and returns what describes a new clone of it.
func (b *Bench) Capture(t testing.TB, g *Guest) func() vmm.Spec {
	t.Helper()
	return b.CaptureWith(t, g, func(saving *vmm.Saving) {
		testenv.Must(t, g.Pause(t.Context()))
		testenv.Must(t, saving.Copy(t.Context(), func(int64) error { return nil }))
	})
}

// CaptureWith is [Bench.Capture] in which take pauses the frozen guest, and takes its memory.
func (b *Bench) CaptureWith(t testing.TB, g *Guest, take func(*vmm.Saving)) func() vmm.Spec {
	t.Helper()
	ctx, dir := t.Context(), b.place().Dir
	disk := filepath.Join(dir, vmm.DiskFile)
	testenv.Must(t, g.Mature(ctx))
	saving, err := g.BeginSaving(dir)
	testenv.Must(t, err)
	defer saving.Close()
	testenv.Must(t, os.Mkdir(dir, 0o700))
	testenv.Must(t, g.Agent.Freeze(ctx, wire.Never))
	take(saving)
	testenv.Must(t, cowfs.Clone(ctx, g.Spec.Disk, disk))
	testenv.Must(t, g.Resume(ctx))
	testenv.Must(t, saving.Finish(ctx))
	testenv.Must(t, g.Agent.Thaw(ctx))
	saved, _ := saving.Result()
	return func() vmm.Spec {
		s := b.place()
		s.Origin, s.Shape, s.Template, s.Saved = vmm.Clone, saved.Shape, dir, new(saved)
		testenv.Must(t, cowfs.Clone(ctx, disk, s.Disk))
		return s
	}
}

// Try runs a shell command, and returns all its output and its exit code.
func (g *Guest) Try(t testing.TB, command string) (string, int) {
	t.Helper()
	cmd, err := g.Agent.Exec(t.Context(), wire.Exec{Command: command, CloseStdin: true, Timeout: 5 * time.Minute})
	testenv.Must(t, err)
	defer cmd.Close()
	var output []byte
	for {
		event, err := cmd.Next()
		if err != nil {
			t.Fatalf("%s: %v; its output: %s%s", command, err, output, g.Spec.Console.LastWords())
		}
		output = append(output, event.Data...)
		if event.Kind == client.Exit {
			return string(bytes.TrimSpace(output)), event.ExitCode
		}
	}
}

// Sh is [Guest.Try] for a command that must succeed.
func (g *Guest) Sh(t testing.TB, command string) string {
	t.Helper()
	output, code := g.Try(t, command)
	if code != 0 {
		t.Fatalf("%s: exit code %d: %s", command, code, output)
	}
	return output
}
