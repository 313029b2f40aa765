package vmm

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
)

// Volume is a further disk of a machine. Manifests hold it, so it is a stored format.
type Volume struct {
	ReadOnly bool `json:"read_only,omitempty"`
}

// VolumeFile is the name of a volume's disk, by its position. A machine's volumes are beside its [Spec.Disk].
func VolumeFile(i int) string { return fmt.Sprint("volume-", i) }

// linkVolumes gives the hypervisor the volumes' disks. It can't write a read-only one, which is root's.
func (m *Machine) linkVolumes(ctx context.Context, s Spec) error {
	for i, v := range s.Volumes {
		source, path := filepath.Join(filepath.Dir(s.Disk), VolumeFile(i)), m.workPath(VolumeFile(i))
		if v.ReadOnly {
			if err := cowfs.Share(ctx, source, path); err != nil {
				return err
			}
			continue
		}
		if err := os.Link(source, path); err != nil {
			return err
		}
		if err := os.Chown(path, m.record.UID, m.record.UID); err != nil {
			return err
		}
	}
	return nil
}

// disksIn returns the paths in a working directory of the disks that a hypervisor may be writing. Some may not exist.
func disksIn(work string) []string {
	paths := []string{filepath.Join(work, DiskFile)}
	for i := range warren.MaxVolumes {
		paths = append(paths, filepath.Join(work, VolumeFile(i)))
	}
	return paths
}

// disks describes those that do.
func (m *Machine) disks() (found []os.FileInfo) {
	for _, path := range disksIn(string(m.workDir())) {
		if info, err := os.Lstat(path); err == nil {
			found = append(found, info)
		}
	}
	return found
}
