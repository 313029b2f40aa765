package bench

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/internal/phase"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/vmm"
)

const firstLine, firstOutput = "echo ready", "ready\n"

// floor restores one of a node's templates in this process, with no node.
type floor struct {
	booter
	dir, template, root string
	shape               warren.Shape
	run                 warren.RunConfig
	// phases has the times of the clones that were restored alone.
	phases phases
}

// newFloor returns one for the template that a sandbox came from.
func newFloor(ctx context.Context, r *rig, node *nodeproc.Node, like warren.Sandbox) (_ *floor, err error) {
	f := &floor{shape: like.Shape, run: like.RunConfig}
	manifests, _ := filepath.Glob(filepath.Join(node.DataDir(), "templates", "*", "template.json"))
	for _, path := range manifests {
		var manifest struct {
			Shape      warren.Shape
			SnapshotID string `json:"snapshot_id"`
		}
		data, _ := os.ReadFile(path)
		err := json.Unmarshal(data, &manifest)
		if err == nil && manifest.Shape == like.Shape && manifest.SnapshotID == like.SnapshotID {
			f.template = filepath.Dir(path)
		}
	}
	if f.template == "" {
		return nil, errors.New("the node has no template to compare with")
	}
	// On the node's filesystem, the floor shares its page cache.
	if f.dir, err = os.MkdirTemp(node.DataDir(), "floor-"); err != nil {
		return nil, err
	}
	f.root = filepath.Join(f.dir, vmm.RootFile)
	config := vmm.Config{
		Driver:    r.driver,
		Scope:     f.dir,
		Kernel:    filepath.Join(f.dir, vmm.KernelFile),
		Initramfs: filepath.Join(f.dir, vmm.InitramfsFile),
		Log:       slog.Default(),
	}
	origin := filepath.Join(workDir(node, like), "..", "origin")
	err = linkAll(map[string]string{
		f.root:           filepath.Join(workDir(node, like), vmm.RootFile),
		config.Kernel:    filepath.Join(origin, vmm.KernelFile),
		config.Initramfs: filepath.Join(origin, vmm.InitramfsFile),
	})
	if err != nil {
		return nil, err
	}
	if _, missing := os.Stat(filepath.Join(origin, vmm.ToolsFile)); missing == nil {
		config.Tools = filepath.Join(f.dir, vmm.ToolsFile)
		if err := os.Link(filepath.Join(origin, vmm.ToolsFile), config.Tools); err != nil {
			return nil, err
		}
	}
	// The handshake carries the node's CA.
	ca, err := node.Admin.Download(ctx, like.ID, "/etc/warren/ca.pem")
	if err != nil {
		return nil, err
	}
	defer ca.Close()
	cas, err := io.ReadAll(ca)
	if err != nil {
		return nil, err
	}
	f.booter, err = newBooter(config)
	f.Trust = func() wire.Trust { return wire.Trust{CAs: string(cas)} }
	return f, err
}

// linkAll makes each key a hard link to its value.
func linkAll(links map[string]string) error {
	for path, target := range links {
		if err := os.Link(target, path); err != nil {
			return err
		}
	}
	return nil
}

func (f *floor) close() {
	f.Close()
	_ = os.RemoveAll(f.dir)
}

// place describes a clone, and makes its disk.
func (f *floor) place(ctx context.Context) (vmm.Spec, error) {
	base := filepath.Join(f.dir, rand.Text())
	s := vmm.Spec{
		Dir:      base,
		Origin:   vmm.Clone,
		Template: f.template,
		Shape:    f.shape,
		Root:     f.root,
		Disk:     base + ".disk",
		Console:  vmm.Console(base + ".log"),
	}
	err := cowfs.Clone(ctx, filepath.Join(f.template, vmm.DiskFile), s.Disk)
	return s, err
}

func identity() wire.Identity {
	return wire.Identity{Hostname: "floor-" + rand.Text()[:12], MachineID: uuid.NewString()}
}

// restore times count clones at once, until each has run a command. The clock starts
// when every one has its disk, its files, its cgroup and its namespace.
func (f *floor) restore(ctx context.Context, count int) (time.Duration, error) {
	var prepared, all sync.WaitGroup
	prepared.Add(count)
	start := make(chan struct{})
	errs := make([]error, count)
	specs := make([]vmm.Spec, count)
	machines := make([]machine.Machine, count)
	for i := range count {
		all.Go(func() {
			ready := sync.OnceFunc(prepared.Done)
			defer ready()
			var last time.Time
			ctx := phase.Watch(ctx, func(name string) {
				switch {
				case name == vmm.PhaseNamespace:
					ready()
					<-start
				case last.IsZero():
					return
				case count == 1:
					f.phases.add(name, time.Since(last))
				}
				last = time.Now()
			})
			specs[i], errs[i] = f.place(ctx)
			if errs[i] == nil {
				machines[i], errs[i] = f.Up(ctx, specs[i], identity())
			}
			if errs[i] == nil {
				errs[i] = runFirst(ctx, client.New(machines[i].Dial), f.run)
				phase.End(ctx, "command")
			}
		})
	}
	prepared.Wait()
	settle()
	began := time.Now()
	close(start)
	all.Wait()
	took := time.Since(began)
	for i, m := range machines {
		if m != nil {
			errs = append(errs, m.Destroy(context.WithoutCancel(ctx)))
		}
		_ = os.Remove(specs[i].Disk)
	}
	settle()
	return took, errors.Join(errs...)
}

func runFirst(ctx context.Context, agent *client.Client, run warren.RunConfig) error {
	output, err := runLine(ctx, agent, run, firstLine)
	if err == nil && output != firstOutput {
		return fmt.Errorf("the first command gave %q", output)
	}
	return err
}

// runLine sends the guest what the API does for a command.
func runLine(ctx context.Context, agent *client.Client, run warren.RunConfig, line string) (string, error) {
	return runExec(ctx, agent, wire.Exec{Command: line, Shell: "/bin/bash", Run: run})
}

func runExec(ctx context.Context, agent *client.Client, exec wire.Exec) (output string, _ error) {
	exec.ID = uuid.NewString()
	exec.Raw, exec.CloseStdin = true, true
	exec.IdleTimeout, exec.TTL = 5*time.Minute, 10*time.Minute
	cmd, err := agent.Exec(ctx, exec)
	if err != nil {
		return "", err
	}
	defer cmd.Close()
	for {
		event, err := cmd.Next()
		output += string(event.Data)
		if err != nil || event.Kind == client.Exit {
			return output, err
		}
	}
}
