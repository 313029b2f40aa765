package catalog

import (
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/sandbox"
)

// This file is the state machine's side of volumes: their index, and the rules that every node applies to a commit.

func (v Volume) id() string       { return v.ID }
func (v Volume) revision() uint64 { return v.Revision }

func (v Volume) indexKeys() []indexKey {
	keys := []indexKey{named(v.CreatedBy, v.Name), createdBy(v.CreatedBy), onNode(v.Editor)}
	for _, version := range v.Versions {
		keys = append(keys, withVersion(version.Digest))
	}
	return keys
}

func withVersion(digest string) indexKey { return indexKey{"version", "", digest} }
func usesVolume(id string) indexKey      { return indexKey{"volume", "", id} }
func writesVolume(id string) indexKey    { return indexKey{"writer", "", id} }

func errNotWriter(v Volume) error {
	return warren.Errorf(warren.ErrConflict, "this node no longer writes volume %q", v.Name)
}

// ErrWritten returns the refusal of a second writer.
func ErrWritten(volume, writer string) error {
	return warren.Errorf(warren.ErrConflict,
		"volume %q can have one writer, and sandbox %q is that; delete the sandbox, clone the volume, or use it read-only", volume, writer)
}

func (s *state) putVolume(v Volume, by Writer, index uint64) error {
	if err := s.volumes.admit(v); err != nil {
		return err
	}
	if v.Revision == 0 {
		if err := s.checkNewVolume(v); err != nil {
			return err
		}
	}
	writer, _ := s.sandboxes.one(writesVolume(v.ID))
	if by != (Writer{}) && by != (Writer{writer.ID, writer.Epoch}) {
		return errNotWriter(v)
	}
	if v.Editor != "" && writer.ID != "" {
		return ErrWritten(v.Name, writer.Name)
	}
	v.Revision = index
	s.volumes.put(v)
	return nil
}

func (s *state) checkNewVolume(v Volume) error {
	if s.volumes.taken(named(v.CreatedBy, v.Name), v.ID) {
		return warren.Errorf(warren.ErrConflict, "you already have a volume named %q; delete it or choose another name", v.Name)
	}
	for _, version := range v.Versions {
		// Its holders may be removing the file.
		if len(s.volumes.index[withVersion(version.Digest)]) == 0 {
			return warren.Errorf(warren.ErrUnavailable, "the volume was saved or deleted meanwhile; try again")
		}
	}
	return s.allow(v.CreatedBy, storage(v.SizeBytes))
}

func (s *state) deleteVolume(id string) error {
	v, err := s.volumes.get(id)
	if err != nil {
		return err
	}
	if users := s.sandboxes.find(usesVolume(id)); len(users) > 0 {
		return warren.Errorf(warren.ErrConflict,
			"volume %q is in use; first delete the sandboxes that have it (%d), such as %q", v.Name, len(users), users[0].Name)
	}
	s.volumes.remove(id)
	return nil
}

// attachVolumes checks those of a new sandbox, and makes a fork's copies. On error the caller removes those.
func (s *state) attachVolumes(sb StoredSandbox, index uint64) error {
	for _, attached := range sb.Volumes {
		var err error
		if attached.CopyOf == "" {
			err = s.checkAttachment(sb, attached)
		} else {
			err = s.putVolume(s.copyFor(sb, attached), Writer{}, index)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *state) checkAttachment(sb StoredSandbox, attached sandbox.Volume) error {
	v, exists := s.volumes.rows[attached.VolumeID]
	writer, _ := s.sandboxes.one(writesVolume(v.ID))
	switch {
	case !exists || v.CreatedBy != sb.CreatedBy:
		return s.volumes.missing(attached.VolumeName)
	case v.DeletedWith != "":
		return warren.Errorf(warren.ErrConflict, "volume %q goes when fork %q does; clone it, and use the clone", v.Name, writer.Name)
	case attached.ReadOnly:
		return nil
	case writer.ID != "":
		return ErrWritten(v.Name, writer.Name)
	case v.Editor != "":
		return warren.Errorf(warren.ErrConflict,
			"files are being put in volume %q through node %s; try again when that is done", v.Name, v.Editor)
	}
	return nil
}

// copyFor describes a fork's copy of a volume, whose files are only in the fork until that saves them.
func (s *state) copyFor(fork StoredSandbox, attached sandbox.Volume) Volume {
	source := s.volumes.rows[attached.CopyOf]
	return Volume{
		ID: attached.VolumeID, Name: attached.VolumeName, SizeBytes: attached.SizeBytes, SourceVolumeID: attached.CopyOf,
		DeletedWith: fork.ID, Sensitive: source.Sensitive, CreatedAt: fork.CreatedAt, UpdatedAt: fork.CreatedAt, CreatedBy: fork.CreatedBy,
	}
}

// removeCopiesOf removes the volumes that go with a fork.
func (s *state) removeCopiesOf(sb StoredSandbox) {
	for _, attached := range sb.Volumes {
		if s.volumes.rows[attached.VolumeID].DeletedWith == sb.ID {
			s.volumes.remove(attached.VolumeID)
		}
	}
}

// volumeVersion is what a quota counts once, whether it is the newest or some sandboxes still read it.
type volumeVersion struct{ volume, digest string }

func (a *accounts) countVersion(user string, version volumeVersion, size, times int64) {
	a.add(user, warren.UsageVolumes, storage(countSize(a.volumes, version, size, times)), 1)
}

func (a *accounts) countVolume(v Volume, times int64) {
	a.countVersion(v.CreatedBy, volumeVersion{v.ID, v.Newest().Digest}, v.SizeBytes, times)
}

func (a *accounts) countReader(sb StoredSandbox, times int64) {
	if !sb.runs() && sb.memoryStorage() == 0 {
		return
	}
	for i, v := range sb.Volumes {
		if digest := sb.ReadVersions[i]; digest != "" {
			a.countVersion(sb.CreatedBy, volumeVersion{v.VolumeID, digest}, v.SizeBytes, times)
		}
	}
}

// CloneMounts returns a copy that shares no memory. Nil stays nil.
func CloneMounts(mounts *sandbox.Mounts) *sandbox.Mounts {
	m := clonePointer(mounts)
	if m == nil {
		return nil
	}
	m.Opaque.Data = slices.Clone(m.Opaque.Data)
	m.Auth = warren.MountAuth{AWS: clonePointer(m.Auth.AWS), GCP: clonePointer(m.Auth.GCP)}
	if m.Auth.GCP != nil {
		m.Auth.GCP.Scopes = slices.Clone(m.Auth.GCP.Scopes)
	}
	m.Mounts = slices.Clone(m.Mounts)
	for i := range m.Mounts {
		each := &m.Mounts[i]
		each.Cache.WritebackSeconds = clonePointer(each.Cache.WritebackSeconds)
		each.S3 = clonePointer(each.S3)
		each.GCS = clonePointer(each.GCS)
		each.Git = clonePointer(each.Git)
	}
	return m
}
