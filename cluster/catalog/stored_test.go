package catalog

import (
	"archive/zip"
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// Each has one record of every kind, with every field set.
func TestReleasedRaftSnapshotsOpenWhole(t *testing.T) {
	for _, version := range []int{6, 7, 8, 9, 10, 11} {
		path, s := fmt.Sprintf("testdata/checkpoint-v%d.json", version), newState()
		f, err := os.Open(path)
		testenv.Must(t, err)
		testenv.Must(t, s.Restore(f))
		again := s.raftSnapshot()
		testenv.Equal(t, "the cluster version", again.Version, max(version, OldestWritten))
		again.Version = version
		testenv.Keeps(t, path, again)
	}
}

// The archive has a node's catalog/, less its reserve: a Raft snapshot, and a log that goes on from it.
func TestAReleasedDirectoryOpensWholeAndTakesChanges(t *testing.T) {
	archive, err := zip.OpenReader("testdata/directory-v7.zip")
	testenv.Must(t, err)
	defer archive.Close()
	dir := t.TempDir()
	testenv.Must(t, os.CopyFS(dir, archive))

	salvaged, node, err := Salvage(dir)
	testenv.Must(t, err)
	testenv.Equal(t, "its node", node, "n")
	testenv.Keeps(t, "testdata/directory-v7.json", json.RawMessage(salvaged))

	c := open(t, dir)
	testenv.Equal(t, "the cluster version", c.Version(), FormatVersion)
	// Raising the version is one more command, and changes nothing else here.
	var stored raftSnapshot
	testenv.Must(t, json.Unmarshal(salvaged, &stored))
	opened := c.state.raftSnapshot()
	opened.Version, opened.Index = stored.Version, stored.Index
	testenv.Keeps(t, "testdata/directory-v7.json", opened)
	testenv.Fails(t, c.CreateSandbox(t.Context(), newStored("new", "u", "b").Record()), warren.ErrConflict)
	testenv.Must(t, c.CreateSandbox(t.Context(), newStored("new", "u", "c").Record()))
}

type exchange struct {
	Request Request
	Answer  Answer
}

func TestTheCallBetweenCatalogsKeepsItsFields(t *testing.T) {
	testenv.Reads(t, "testdata/call-v1.json", &exchange{})
}
