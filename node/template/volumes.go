package template

import (
	"os"
	"path/filepath"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/node/vmm"
)

// VolumeDevice is all that a guest knows of a volume before it mounts that.
type VolumeDevice struct {
	SizeBytes int64
	ReadOnly  bool
}

// ChooseWithVolumes returns a recipe with those devices if that has been built, and otherwise as it is. A guest takes
// longer to find a new device than to mount it, so a set of them that is wanted often enough earns an optional template.
func (c *Cache) ChooseWithVolumes(plain Recipe, devices []VolumeDevice) Recipe {
	if len(devices) == 0 || plain.Blank() {
		return plain
	}
	with := plain
	with.Volumes = devices
	key, err := c.key(with)
	if err != nil {
		return plain
	}
	if c.has(key, plain.Tenant) {
		return with
	}
	c.countCreate(wanted{key, plain.Tenant}, with)
	return plain
}

// makeStandIns puts an empty disk for each device in a template's directory.
func makeStandIns(dir string, devices []VolumeDevice) (volumes []vmm.Volume, _ error) {
	for i, device := range devices {
		path := filepath.Join(dir, vmm.VolumeFile(i))
		if err := os.WriteFile(path, nil, 0o644); err != nil {
			return nil, err
		}
		if err := cowfs.ReadyDisk(path, device.SizeBytes); err != nil {
			return nil, err
		}
		volumes = append(volumes, vmm.Volume{ReadOnly: device.ReadOnly})
	}
	return volumes, nil
}

func removeStandIns(dir string, devices []VolumeDevice) {
	for i := range devices {
		_ = os.Remove(filepath.Join(dir, vmm.VolumeFile(i)))
	}
}
