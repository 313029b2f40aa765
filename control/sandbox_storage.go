package control

import (
	"context"
	"crypto/rand"
	"fmt"
	"path"
	"slices"
	"strings"
	"unicode"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/proxy/egress/credential"
	"github.com/warren-sandbox/warren/proxy/egress/mount"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
	"github.com/warren-sandbox/warren/sandbox"
)

// This file has the volumes and mounts of a new sandbox.

const maxMountPathBytes = 1024

var (
	// reservedTrees can have no volume or mount in or over them.
	reservedTrees = []string{"/proc", "/sys", "/dev", wire.ToolsDir, "/var/lib/warren-mounts"}
	// systemDirs can have none on them, since the guest agent or any program needs what is there.
	systemDirs = []string{"/bin", "/sbin", "/lib", "/lib64", "/usr", "/usr/bin", "/usr/lib", "/etc", "/run"}
)

// mountPaths are those that a sandbox's volumes and mounts have taken.
type mountPaths []string

func isWithin(inner, outer string) bool {
	return strings.HasPrefix(inner+"/", strings.TrimSuffix(outer, "/")+"/")
}

// take checks a path, and puts it in its usual form.
func (taken *mountPaths) take(field string, dir *string) error {
	if !path.IsAbs(*dir) || len(*dir) > maxMountPathBytes || strings.ContainsFunc(*dir, unicode.IsControl) {
		return warren.Invalidf(field, "mount_path must be an absolute path of up to %d bytes, not %.80q", maxMountPathBytes, *dir)
	}
	*dir = path.Clean(*dir)
	overlaps := func(other string) bool { return isWithin(*dir, other) || isWithin(other, *dir) }
	if slices.Contains(systemDirs, *dir) || slices.ContainsFunc(reservedTrees, overlaps) {
		return warren.Invalidf(field, "mount_path %.80q would hide what the sandbox needs; use a directory like /data", *dir)
	}
	if i := slices.IndexFunc(*taken, overlaps); i >= 0 {
		return warren.Invalidf(field, "mount_path %.80q overlaps %.80q; give each volume and mount a directory of its own", *dir, (*taken)[i])
	}
	*taken = append(*taken, *dir)
	return nil
}

// setStorage checks the volumes and mounts of a request, and gives them to a sandbox that has its proxy config.
func (c *Creator) setStorage(caller Caller, sb *sandbox.Record, n NewSandbox) error {
	if len(n.Volumes) > warren.MaxVolumes {
		return warren.Invalidf("volumes", "a sandbox may have %d volumes", warren.MaxVolumes)
	}
	var paths mountPaths
	for i, asked := range n.Volumes {
		field := fmt.Sprint("volumes.", i)
		if err := paths.take(field+".mount_path", &asked.MountPath); err != nil {
			return err
		}
		v, err := findOwnVolume(c.catalog, caller, asked.Volume)
		if err != nil {
			return err
		}
		if sb.PositionOf(v.ID) >= 0 {
			return warren.Invalidf(field+".volume", "volume %q is given twice", v.Name)
		}
		attached := warren.SandboxVolume{VolumeID: v.ID, VolumeName: v.Name, MountPath: asked.MountPath, ReadOnly: asked.ReadOnly}
		sb.Volumes = append(sb.Volumes, sandbox.Volume{SandboxVolume: attached, SizeBytes: v.SizeBytes})
	}
	if n.MountConfig == nil || len(n.MountConfig.Mounts) == 0 && n.MountConfig.Auth == (warren.MountAuth{}) {
		return nil
	}
	sb.Mounts = catalog.CloneMounts(&sandbox.Mounts{MountConfig: *n.MountConfig, CacheID: newCacheID()})
	if err := mount.Check(&sb.Mounts.MountConfig, func(t policy.Target) bool { return credential.SignsFor(sb.ProxyConfig, t) }); err != nil {
		return err
	}
	for i := range sb.Mounts.Mounts {
		if err := paths.take(fmt.Sprint("mount_config.mounts.", i, ".mount_path"), &sb.Mounts.Mounts[i].MountPath); err != nil {
			return err
		}
	}
	return mount.Blame(c.proxyConfigs.concealMounts(caller, sb.Mounts))
}

func newCacheID() string { return strings.ToLower(rand.Text()[:13]) }

// concealMounts checks the credentials of a sandbox's mounts, and seals their opaque values.
func (p *proxyConfigs) concealMounts(caller Caller, mounts *sandbox.Mounts) error {
	rules := mount.Rules(&mounts.MountConfig)
	if err := credential.Check(rules); err != nil {
		return err
	}
	for slot := range credential.Slots(rules) {
		if err := p.checkBindings(caller, slot); err != nil {
			return err
		}
	}
	return p.vault.ConcealMounts(caller.User, mounts)
}

// prepareVolumes sees to it that a new sandbox gets all that has been written to its volumes.
func (c *Creator) prepareVolumes(ctx context.Context, sb sandbox.Record) error {
	for _, v := range sb.Volumes {
		prepare := c.saver.release
		if v.ReadOnly {
			prepare = c.saver.save
		}
		if err := prepare(ctx, v.VolumeID); err != nil {
			return err
		}
	}
	if len(sb.Volumes) == 0 {
		return nil
	}
	// A save may have marked one as sensitive.
	return c.egress.CheckRuleOfTwo(sb)
}

// volumesOfFork gives a fork a copy of each volume that its parent writes. suffix ends the name of each.
func volumesOfFork(parent sandbox.Record, suffix string) []sandbox.Volume {
	volumes := slices.Clone(parent.Volumes)
	for i, v := range volumes {
		if v.ReadOnly {
			continue
		}
		stem := v.VolumeName
		if v.CopyOf != "" {
			stem = stem[:strings.LastIndex(stem, forkMark)]
		}
		volumes[i].CopyOf = v.VolumeID
		volumes[i].VolumeID = uuid.NewString()
		volumes[i].VolumeName = fmt.Sprintf("%.100s%s-%d", stem, suffix, i+1)
	}
	return volumes
}
