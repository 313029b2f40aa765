package machinetest_test

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/machine/machinetest"
	"github.com/warren-sandbox/warren/node/vmm"
)

var (
	shape = warren.Shape{VCPUs: 1, MemBytes: 128 << 20, FSCapacityBytes: 64 << 20}
	paths = []string{"/a", machinetest.UnsyncedDir + "a", machinetest.MemoryDir + "a"}
)

// rig is a computer, with one machine that has written "1" to each of the paths.
type rig struct {
	*testing.T
	dir      string
	computer *machinetest.Computer
	process  *machinetest.Process
	host     machine.Host
	first    machine.Machine
	misuse   error
}

func withRig(t *testing.T, test func(*rig)) {
	dir := t.TempDir()
	testenv.Must(t, os.WriteFile(filepath.Join(dir, "image"), nil, 0o444))
	testenv.Must(t, cowfs.NewDisk(t.Context(), filepath.Join(dir, "disk"), shape.FSCapacityBytes))
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, dir: dir}
		r.computer = machinetest.NewComputer(machinetest.Hooks{Misused: func(err error) { r.misuse = err }})
		r.startNode()
		r.first = r.start(r.spec("first", "disk"))
		r.write(r.first, "1")
		test(r)
		for _, vm := range r.computer.Running() {
			vm.Kill()
		}
		time.Sleep(time.Minute)
	})
}

func (r *rig) in(name string) string { return filepath.Join(r.dir, name) }

func (r *rig) startNode() {
	r.process = r.computer.NewProcess()
	host, err := r.process.OpenHost(vmm.Config{Kernel: r.in("image"), Initramfs: r.in("image")})
	testenv.Must(r, err)
	r.host = host
}

func (r *rig) spec(name, disk string) vmm.Spec {
	return vmm.Spec{Dir: r.in(name), Shape: shape, Root: r.in("image"), Disk: r.in(disk)}
}

func (r *rig) start(spec vmm.Spec) machine.Machine {
	m, err := r.host.Start(r.Context(), spec)
	testenv.Must(r, err)
	return m
}

func (r *rig) write(m machine.Machine, content string) {
	for _, path := range paths {
		_, err := client.New(m.Dial).Upload(r.Context(), path, 0, warren.RunConfig{}, strings.NewReader(content))
		testenv.Must(r, err)
	}
}

// read returns what the paths hold, with "-" for each that can't be read within a second.
func (r *rig) read(m machine.Machine) (all string) {
	for _, path := range paths {
		ctx, cancel := context.WithTimeout(r.Context(), time.Second)
		content := []byte("-")
		if f, err := client.New(m.Dial).Open(ctx, path, warren.RunConfig{}); err == nil {
			content, _ = io.ReadAll(f)
		}
		cancel()
		all += string(content)
	}
	return all
}

// capture saves the first machine, which then runs on, and describes a clone of it.
func (r *rig) capture() vmm.Spec {
	ctx := r.Context()
	agent := client.New(r.first.Dial)
	testenv.Must(r, os.Mkdir(r.in("saved"), 0o700))
	saving, err := r.first.BeginSaving(r.in("saved"))
	testenv.Must(r, err)
	defer saving.Close()
	testenv.Must(r, agent.Freeze(ctx, wire.Never))
	testenv.Must(r, r.first.Pause(ctx))
	testenv.Must(r, saving.Copy(ctx, func(int64) error { return nil }))
	testenv.Must(r, cowfs.Clone(ctx, r.in("disk"), r.in("copy")))
	testenv.Must(r, r.first.Resume(ctx))
	testenv.Must(r, saving.Finish(ctx))
	testenv.Must(r, agent.Thaw(ctx))
	saved, _ := saving.Result()
	spec := r.spec("clone", "copy")
	spec.Origin = vmm.Clone
	spec.Template = r.in("saved")
	spec.Saved = &saved
	return spec
}

func TestAKilledMachineKeepsOnlyWhatItSynced(t *testing.T) {
	withRig(t, func(r *rig) {
		r.computer.Running()[0].Kill()
		<-r.first.Done()
		testenv.Equal(r, "after a boot", r.read(r.start(r.spec("second", "disk"))), "1--")
	})
}

func TestAShutdownSyncs(t *testing.T) {
	withRig(t, func(r *rig) {
		testenv.Must(r, client.New(r.first.Dial).Shutdown(r.Context()))
		<-r.first.Done()
		testenv.Equal(r, "after a boot", r.read(r.start(r.spec("second", "disk"))), "11-")
	})
}

func TestACloneStartsFrozenAndIsApartFromItsParent(t *testing.T) {
	withRig(t, func(r *rig) {
		spec := r.capture()
		r.write(r.first, "2")
		clone := r.start(spec)
		testenv.Equal(r, "while frozen", r.read(clone), "---")
		testenv.Must(r, client.New(clone.Dial).AfterRestore(r.Context(), wire.Identity{HangUp: true}))
		testenv.Equal(r, "the clone", r.read(clone), "111")
		testenv.Equal(r, "the parent", r.read(r.first), "222")
	})
}

func TestAPausedMachineAnswersNothing(t *testing.T) {
	withRig(t, func(r *rig) {
		testenv.Must(r, r.first.Pause(r.Context()))
		testenv.Equal(r, "while paused", r.read(r.first), "---")
		testenv.Must(r, r.first.Resume(r.Context()))
		testenv.Equal(r, "once resumed", r.read(r.first), "111")
	})
}

func TestAMachineOutlivesItsNode(t *testing.T) {
	withRig(t, func(r *rig) {
		r.process.Kill()
		testenv.Fails(r, r.first.Destroy(r.Context()), nil, "killed")
		r.startNode()
		adopted, err := r.host.Adopt(r.Context(), r.in("first"), "")
		testenv.Must(r, err)
		testenv.Equal(r, "once adopted", r.read(adopted), "111")
		testenv.Must(r, adopted.Destroy(r.Context()))
		adopted, err = r.host.Adopt(r.Context(), r.in("first"), "")
		testenv.Must(r, err)
		testenv.Equal(r, "once destroyed", adopted, nil)
	})
}

func TestADiskThatIsInUseOrOfAnotherMomentIsReported(t *testing.T) {
	withRig(t, func(r *rig) {
		spec := r.capture()
		spec.Disk = r.in("disk")
		_, _ = r.host.Start(r.Context(), spec)
		testenv.Fails(r, r.misuse, nil, "is in use")
		r.write(r.first, "2")
		testenv.Must(r, r.first.Destroy(r.Context()))
		_, _ = r.host.Start(r.Context(), spec)
		testenv.Fails(r, r.misuse, nil, "goes with a disk of")
	})
}
