package volume

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/durable"
)

// This file has what a node does at its start with files that may be newer than its catalog.

// reviewVersions keeps each version that the catalog doesn't name, and has no later one for, from being collected.
func (s *Store) reviewVersions(ctx context.Context) error {
	for _, digest := range s.cfg.Versions.List() {
		l, err := readLabel(s.cfg.Versions.Dir(digest))
		if errors.Is(err, warren.ErrUnsupported) {
			return err
		}
		if s.cfg.CatalogIsCurrent || len(s.cfg.Catalog.VolumesWith(digest)) > 0 {
			continue
		}
		if err := s.reviewVersion(ctx, digest, l); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) reviewVersion(ctx context.Context, digest string, l label) error {
	v, unknown := s.cfg.Catalog.Volume(l.VolumeID)
	if unknown != nil {
		return s.setAside(s.cfg.Versions.Dir(digest), "volume-"+l.VolumeID+"-"+digest[:min(len(digest), 12)])
	}
	superseded := !l.SavedAt.After(v.Newest().SavedAt)
	// If a crash came before its commit, the writer still has the disk, and saves it again.
	uncommitted := !s.cfg.RestoredFromBackup && slices.Contains(s.cfg.Versions.List(), v.Newest().Digest)
	if superseded || uncommitted {
		return nil
	}
	_, err := s.cfg.Catalog.UpdateVolume(ctx, v.ID, func(v *catalog.Volume) error {
		v.Versions = []catalog.VolumeVersion{{Digest: digest, SavedAt: l.SavedAt, Holders: []string{s.cfg.Catalog.Self()}}}
		return nil
	})
	return err
}

// reviewEdits clears away the helpers' copies that the catalog doesn't expect this node to save.
func (s *Store) reviewEdits() error {
	if err := os.MkdirAll(s.in(editsDir), 0o700); err != nil {
		return err
	}
	entries, err := os.ReadDir(s.in(editsDir))
	if err != nil {
		return err
	}
	for _, entry := range entries {
		path := s.in(editsDir, entry.Name())
		v, _ := s.cfg.Catalog.Volume(entry.Name())
		switch {
		case v.Editor == s.cfg.Catalog.Self():
		case s.cfg.RestoredFromBackup:
			err = s.setAside(path, "volume-"+entry.Name()+"-edits")
		default:
			err = os.RemoveAll(path)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) setAside(path, name string) error {
	if err := os.MkdirAll(s.cfg.QuarantineDir, 0o700); err != nil {
		return err
	}
	aside := filepath.Join(s.cfg.QuarantineDir, name)
	if err := os.RemoveAll(aside); err != nil {
		return err
	}
	s.cfg.Booter.Log.Warn("the catalog doesn't know these files of a volume, so they were set aside; remove them if they aren't wanted",
		"path", aside)
	return durable.Rename(path, aside)
}
