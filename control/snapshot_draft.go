package control

import (
	"cmp"
	"runtime"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/images"
)

const maxDescriptionBytes = 4096

// snapshotDrafts checks requests for new snapshots, and makes their first records.
type snapshotDrafts struct {
	catalog *catalog.Catalog

	shapes         *shapes
	snapshotFinder *snapshotFinder
}

// describe is [snapshotDrafts.describeVersion] for one that may not take a blueprint's tag.
func (d *snapshotDrafts) describe(caller Caller, n NewSnapshot) (catalog.Snapshot, error) {
	s, err := d.describeVersion(caller, n)
	if _, missing := d.snapshotFinder.findBlueprint(caller, s.Name); err == nil && missing == nil && s.BuildTag == defaultTag {
		err = warren.Errorf(warren.ErrConflict,
			"%s:%s is a blueprint's; use another name or tag, or first remove it with `warren blueprint rm`", s.Name, defaultTag)
	}
	if err != nil {
		return s, err
	}
	return s, d.catalog.AllowsStorage(caller.User, leastSnapshotBytes)
}

// describeVersion checks a request, and returns the record of a snapshot that is building.
func (d *snapshotDrafts) describeVersion(caller Caller, n NewSnapshot) (s catalog.Snapshot, err error) {
	name, tag, tagged := strings.Cut(n.Name, ":")
	if !tagged {
		tag = cmp.Or(n.Tag, defaultTag)
	}
	switch {
	case !snapshotName.MatchString(name) || len(name) > 255 || IsID(name):
		return s, warren.Invalidf("name",
			"%.300q can't be a snapshot's name: use up to 255 lowercase letters, digits and . _ - /, and no UUID", name)
	case strings.HasPrefix(name, systemPrefix) && caller.User != systemUser:
		return s, warren.Invalidf("name", "names under %s are Warren's own; choose another", systemPrefix)
	case tagged && n.Tag != "" && n.Tag != tag:
		return s, warren.Invalidf("tag", "the name has the tag %.140q and tag is %.140q; give one", tag, n.Tag)
	case !snapshotTag.MatchString(tag):
		return s, warren.Invalidf("tag", "%.140q can't be a tag: use up to 128 letters, digits and . _ -", tag)
	case len(n.Description) > maxDescriptionBytes:
		return s, warren.Invalidf("description", "description may have up to %d bytes", maxDescriptionBytes)
	}
	shape := d.shapes.defaults
	set(&shape.FSCapacityBytes, n.FSCapacityBytes)
	shape, shapeErr := d.shapes.check(shape)
	labels, labelsErr := layLabels(nil, n.Labels)
	now := time.Now().UTC()
	s.BuildTag = tag
	s.Builder = d.catalog.Self()
	s.Snapshot = warren.Snapshot{
		ID: uuid.NewString(), Name: name, Status: warren.SnapshotBuilding, Description: n.Description, Shared: n.Shared, Throwaway: n.Throwaway,
		Architecture: runtime.GOARCH, DockerImage: n.DockerImage, RegistryID: n.RegistryID, FSCapacityBytes: shape.FSCapacityBytes,
		Labels: labels, RunConfig: n.RunConfig, StartupCommand: n.StartupCommand, CreatedAt: now, UpdatedAt: now, CreatedBy: caller.User,
	}
	if err := cmp.Or(shapeErr, labelsErr); err != nil {
		return s, err
	}
	if err := checkArchitecture(n.Architecture); err != nil {
		return s, err
	}
	if err := checkRunConfig(n.RunConfig); err != nil {
		return s, err
	}
	if err := checkStartupCommand(n.StartupCommand); err != nil {
		return s, err
	}
	return s, d.roomForSnapshot(caller.User)
}

func takeImage(s *catalog.Snapshot, image images.Image) {
	s.Image = image.ID
	s.ImageDigest = image.Digest
	s.FSUsedBytes = image.Bytes
	s.Packs = nil
	for _, share := range image.Shares() {
		s.Packs = append(s.Packs, catalog.PackShare(share))
	}
	s.ImageConfig = &image.Config
	s.RunConfig = image.Run.With(s.RunConfig)
}

func markReady(s *catalog.Snapshot) {
	s.Status = warren.SnapshotReady
	s.Tags = []string{s.BuildTag}
	s.BuildTag = ""
	s.Replicas = 1
	s.StatusMessage = ""
	if s.Builder != "" {
		s.Holders = []string{s.Builder}
	}
}
