package machinetest

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/node/vmm"
)

// A write to a volume goes to its journal. A freeze, a shutdown or a writable mount empties that, and a read-only mount can't.

// volume is what a guest's memory has of a mounted one.
type volume struct {
	wire.Volume
	// Writes is the [disk.Writes] of the disk that goes with it.
	Writes int
}

// The machine's methods here need its lock.

func (vm *VM) volumePath(i int) string { return filepath.Join(vm.dir, workDir, vmm.VolumeFile(i)) }

// checkVolumes refuses a clone whose memory has a volume mounted as it was at another moment.
func (vm *VM) checkVolumes() error {
	for i, v := range vm.memory.Volumes {
		d, err := readVolume(vm.volumePath(i))
		if err != nil {
			return err
		}
		if d.Writes != v.Writes {
			return fmt.Errorf("the memory goes with a volume of %d writes, and was given one of %d", v.Writes, d.Writes)
		}
	}
	return nil
}

func (vm *VM) mountVolumes(wanted []wire.Volume) error {
	for i := len(vm.memory.Volumes); i < len(wanted); i++ {
		d, err := readVolume(vm.volumePath(i))
		if err == nil && wanted[i].ReadOnly && len(d.Journal) > 0 {
			err = errors.New("a reader was given a volume whose journal has writes")
		}
		if err != nil {
			vm.computer.hooks.Misused(err)
			return err
		}
		vm.memory.Volumes = append(vm.memory.Volumes, volume{wanted[i], d.Writes})
	}
	return vm.emptyJournals()
}

func (vm *VM) emptyJournals() error {
	for i := range vm.memory.Volumes {
		d, err := readVolume(vm.volumePath(i))
		if err != nil {
			return err
		}
		if len(d.Journal) == 0 {
			continue
		}
		maps.Copy(d.Files, d.Journal)
		clear(d.Journal)
		if err := vm.writeVolume(i, d); err != nil {
			return err
		}
	}
	return nil
}

func (vm *VM) writeVolume(i int, d disk) error {
	if err := formatIfNew(vm.volumePath(i)); err != nil {
		return err
	}
	d.Writes++
	vm.memory.Volumes[i].Writes = d.Writes
	return writeDisk(vm.volumePath(i), d)
}

// inVolume reports whether a guest's path is in one of its volumes, and where.
func (vm *VM) inVolume(path string) (wire.VolumePath, bool) {
	for i, v := range vm.memory.Volumes {
		if rest, ok := strings.CutPrefix(path, v.Path+"/"); ok {
			return wire.VolumePath{Volume: i, Path: "/" + rest}, true
		}
	}
	return wire.VolumePath{}, false
}

func (vm *VM) storeInVolume(at wire.VolumePath, content string) error {
	if vm.memory.Volumes[at.Volume].ReadOnly {
		return wire.Errorf(wire.CodeFailed, "read-only file system")
	}
	d, err := readVolume(vm.volumePath(at.Volume))
	if err != nil {
		return err
	}
	d.Journal[at.Path] = content
	return vm.writeVolume(at.Volume, d)
}

func (vm *VM) loadFromVolume(at wire.VolumePath) (string, error) {
	d, err := readVolume(vm.volumePath(at.Volume))
	if err != nil {
		return "", err
	}
	maps.Copy(d.Files, d.Journal)
	content, ok := d.Files[at.Path]
	if !ok {
		return "", wire.Errorf(wire.CodeNotFound, "open %s: no such file or directory", filepath.Join(vm.memory.Volumes[at.Volume].Path, at.Path))
	}
	return content, nil
}

// readVolume takes a filesystem that the node has just made for an empty one.
func readVolume(path string) (d disk, err error) {
	if !isNew(path) {
		d, err = readDisk(path)
	}
	if d.Files == nil {
		d.Files = map[string]string{}
	}
	if d.Journal == nil {
		d.Journal = map[string]string{}
	}
	return d, err
}

func (c *call) generations() error {
	var g wire.Generations
	return c.answer("guest.Generations", &g, func() error {
		for i, v := range c.vm.memory.Volumes {
			g[i] = uint64(v.Writes) + 1
		}
		return nil
	})
}

// actInVolume can only write a file.
func (c *call) actInVolume(act wire.VolumeFile) error {
	if act.Action != wire.ActionWrite {
		return wire.Errorf(wire.CodeUnsupported, "a fake guest can't %s", act.Action)
	}
	content, err := c.readBody()
	if err != nil {
		return err
	}
	if err := c.work("guest.ActInVolume", func() error { return c.vm.storeInVolume(act.VolumePath, content) }); err != nil {
		return err
	}
	return c.send(wire.TypeReply, warren.VolumeFile{Path: act.Path, Type: warren.RegularFile, SizeBytes: int64(len(content))})
}

func (c *call) openInVolume(at wire.VolumePath) error {
	return c.serveFile(at.Path, func() (string, error) { return c.vm.loadFromVolume(at) })
}
