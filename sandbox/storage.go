package sandbox

import (
	"slices"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
)

// This file has a sandbox's volumes and mounts, and the events about them. The catalog stores
// its types as they are, so a new field here needs a new version of its format.

// Volume is one that a sandbox has.
type Volume struct {
	warren.SandboxVolume
	SizeBytes int64 `json:"size_bytes"`
	// CopyOf, in a fork, is the ID of the volume that its parent writes. The catalog makes and deletes the copy with the fork.
	CopyOf string `json:"copy_of,omitempty"`
}

// Mounts are a sandbox's buckets and repositories.
type Mounts struct {
	warren.MountConfig
	// Opaque holds the opaque values of Auth, which has them empty.
	Opaque Sealed `json:"opaque,omitzero"`
	// CacheID names their cache on the disk. Forks inherit it. A sandbox that is made from a snapshot
	// has another, so it never uploads what the snapshot's source had yet to.
	CacheID string `json:"cache_id"`
}

// WritesVolumes reports whether the sandbox has a volume that isn't read-only.
func (s Spec) WritesVolumes() bool {
	return slices.ContainsFunc(s.Volumes, func(v Volume) bool { return !v.ReadOnly })
}

// PositionOf returns that of a volume among the sandbox's, or -1.
func (s Spec) PositionOf(volumeID string) int {
	return slices.IndexFunc(s.Volumes, func(v Volume) bool { return v.VolumeID == volumeID })
}

// WritesBuckets reports whether it has such a bucket.
func (s Spec) WritesBuckets() bool {
	return s.Mounts != nil && slices.ContainsFunc(s.Mounts.Mounts, warren.Mount.Writes)
}

// HasStorage reports whether it has any volume or mount.
func (s Spec) HasStorage() bool { return len(s.Volumes) > 0 || s.Mounts != nil }

// WritesElsewhere reports whether the sandbox may hold writes that are meant to outlive it.
func (c Contents) WritesElsewhere() bool { return c.UnsavedVolumes || c.UnsentWrites }

// WritesOutlive reports whether a delete could lose writes that are meant to outlive the sandbox. A fork's volumes go with it.
func (r Record) WritesOutlive() bool {
	return r.Contents.UnsentWrites || r.Contents.UnsavedVolumes && !r.writesCopies()
}

func (s Spec) writesCopies() bool {
	return slices.ContainsFunc(s.Volumes, func(v Volume) bool { return v.CopyOf != "" })
}

// KeepsUnsentWrites reports whether a sandbox's disk or saved memory may have files that its buckets lack.
func (l Lifecycle) KeepsUnsentWrites() bool {
	return l.Contents.UnsentWrites && (l.Contents.Disk || l.Paused())
}

// checkMemoryMayGo refuses to drop saved memory whose files go with it, if a bucket lacks some of those.
func (r Record) checkMemoryMayGo() error {
	if r.Persistent || !r.KeepsUnsentWrites() {
		return nil
	}
	return warren.Errorf(warren.ErrConflict, "sandbox %q may have files that its buckets lack; start it, so that it uploads them", r.Name)
}

// expectWrites notes that the sandbox is about to run.
func (r *Record) expectWrites() {
	r.Contents.UnsavedVolumes = r.WritesVolumes()
	r.Contents.UnsentWrites = r.WritesBuckets()
}

// VolumesSaved reports that the volumes of a sandbox with no machine have all that it wrote to them.
type VolumesSaved struct{}

func (VolumesSaved) apply(r *Record, _ time.Time) error {
	r.Contents.UnsavedVolumes = false
	if strings.HasSuffix(r.Message, saveRetried) {
		r.Message = ""
	}
	return nil
}

// saveRetried ends the warning of a save that has failed, which the next that succeeds takes back.
const saveRetried = "; the node tries to save it again"

// SaveFailed returns the report of a save of volumes that has failed.
func SaveFailed(why error) Event { return Warned{Message: why.Error() + saveRetried} }

// SaveFailure returns why the sandbox's volumes have yet to be saved, or "" if no save has failed.
func (l Lifecycle) SaveFailure() string {
	if !strings.HasSuffix(l.Message, saveRetried) {
		return ""
	}
	return l.Message
}

// WroteBack reports that a machine which is about to be saved or ended has uploaded what it wrote to its buckets, or has tried.
type WroteBack struct {
	// Unsent says what it couldn't upload, and why. It is empty if nothing is left.
	Unsent string
}

func (e WroteBack) apply(r *Record, _ time.Time) error {
	r.Contents.UnsentWrites = e.Unsent != ""
	if e.Unsent != "" {
		r.Message = e.Unsent
	}
	return nil
}

// MountFailed reports that a new machine couldn't show a bucket or a repository, which ends it.
type MountFailed struct{ Why string }

func (e MountFailed) apply(r *Record, now time.Time) error {
	r.comeToRest(Failed, ByRequest, e.Why, now)
	// Nobody has been let in, so its next start is a first one again.
	r.Contents.Disk = false
	r.Contents.UnsentWrites = false
	return nil
}

// Abandon has a sandbox that is being deleted go without the save of its volumes.
type Abandon struct{}

func (Abandon) apply(r *Record, _ time.Time) error {
	r.Contents.UnsavedVolumes = false
	r.Contents.UnsentWrites = false
	return nil
}
