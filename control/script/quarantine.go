package script

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/warren-sandbox/warren/internal/durable"
)

// quarantineDir is where a node puts what its catalog has forgotten.
const quarantineDir = "set-aside"

// quarantine moves away the states of interpreters that a catalog from an old backup doesn't know, before they would be collected.
func (s *Service) quarantine() {
	// A cluster's catalog can't be older than the files unless it was restored, so what it doesn't know was deleted.
	if s.catalog.Clustered() && !s.Cluster.RestoredFromBackup() {
		return
	}
	for _, id := range s.store.ids() {
		_, err := s.catalog.Interpreter(id)
		finished := slices.ContainsFunc(s.store.files(id), func(f storedFile) bool { return f.ref.Seq > 0 })
		if err == nil || !finished {
			continue
		}
		to := filepath.Join(s.Dir, quarantineDir, id)
		if err := s.store.moveOut(id, to); err != nil {
			s.stranded = append(s.stranded, id)
			s.Log.Error("the catalog doesn't know this interpreter, and its state couldn't be set aside, so it stays",
				"interpreter", id, "error", err)
			continue
		}
		s.Log.Warn("the catalog doesn't know this interpreter, so its state was set aside; remove it if it isn't wanted", "dir", to)
	}
}

// moveOut moves an interpreter's states into dir, beside any that are there.
func (st store) moveOut(id, dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for _, f := range st.files(id) {
		if err := durable.Rename(f.path, filepath.Join(dir, filepath.Base(f.path))); err != nil {
			return err
		}
	}
	return os.Remove(filepath.Join(st.dir, id))
}
