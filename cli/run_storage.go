package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cli/internal/yamlfile"
	"github.com/warren-sandbox/warren/client"
)

// storageFlags give a new sandbox its volumes and mounts.
type storageFlags struct {
	cmd     *cobra.Command
	volumes []string
	mounts  yamlfile.Form
}

func withStorageFlags(cmd *cobra.Command) *storageFlags {
	f := &storageFlags{cmd: cmd, mounts: yamlfile.Form{Top: "mount_config"}}
	cmd.Flags().StringArrayVarP(&f.volumes, "volume", "v", nil, "attach a volume: `NAME:PATH[:ro]` (repeatable)")
	cmd.Flags().StringVar(&f.mounts.Path, "mount-config", "", "show the buckets and repositories in this YAML or JSON `file` as directories")
	return f
}

func (f *storageFlags) applyTo(spec *client.SandboxSpec) error {
	for _, text := range f.volumes {
		volume, err := parseVolumeMount(text)
		if err != nil {
			return err
		}
		spec.Volumes = append(spec.Volumes, volume)
	}
	if !f.cmd.Flags().Changed("mount-config") {
		return nil
	}
	top, _, err := yamlfile.Read(f.mounts.Path, "mount config")
	if err != nil {
		return err
	}
	if len(top.Content) == 0 {
		return warren.Errorf(warren.ErrInvalid, "%s is empty; it needs a list of mounts", f.mounts.Path)
	}
	spec.MountConfig = new(warren.MountConfig)
	return f.mounts.Fill(yamlfile.Under(f.mounts.Top, top), spec.MountConfig)
}

func parseVolumeMount(text string) (warren.VolumeMount, error) {
	parts := strings.Split(text, ":")
	if len(parts) == 2 {
		parts = append(parts, "rw")
	}
	switch {
	case strings.ContainsAny(parts[0], "/~") || strings.HasPrefix(text, "."):
		return warren.VolumeMount{}, fmt.Errorf("--volume %q names a directory here; put its files in a volume with `warren volume cp`", text)
	case len(parts) != 3 || parts[0] == "" || parts[1] == "" || parts[2] != "ro" && parts[2] != "rw":
		return warren.VolumeMount{}, fmt.Errorf("--volume %q must be NAME:PATH or NAME:PATH:ro, like data:/mnt/data", text)
	}
	return warren.VolumeMount{Volume: parts[0], MountPath: parts[1], ReadOnly: parts[2] == "ro"}, nil
}
