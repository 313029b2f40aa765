package cluster

import (
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/sandbox"
)

var backedUpAt = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

// twoNodesBackup has sandboxes whose ids begin with their owner's name, a snapshot on a, and an interpreter on b.
func twoNodesBackup(t *testing.T) []byte {
	var sandboxes []catalog.StoredSandbox
	for _, id := range []string{"a1", "a2", "a3", "b1", "b2", "b3"} {
		sb := catalog.StoredSandbox{Replicas: []sandbox.Replica{{Holders: []string{id[:1]}}}, Revision: 1}
		sb.ID, sb.Name, sb.Node, sb.UpdatedAt = id, id, id[:1], backedUpAt
		sb.NodeLabels = map[string]string{warren.NodeNameLabel: sb.Node}
		if id == "b3" {
			sb.LastFailover.FromNode = "a"
		}
		sandboxes = append(sandboxes, sb)
	}
	backup, err := json.Marshal(map[string]any{
		"version":      7,
		"nodes":        []catalog.Node{{Name: "a", Key: "a", Revision: 1}, {Name: "b", Key: "b", Revision: 1}},
		"sandboxes":    sandboxes,
		"snapshots":    []catalog.Snapshot{{Snapshot: warren.Snapshot{ID: "s"}, Holders: []string{"a"}}},
		"interpreters": []catalog.Interpreter{{Interpreter: warren.Interpreter{ID: "i", Node: "b"}, Holders: []string{"b"}}},
	})
	testenv.Must(t, err)
	return backup
}

// diskWith returns a data directory that has those files, each written that long after the backup.
func diskWith(t *testing.T, files map[string]time.Duration) string {
	dir := t.TempDir()
	for name, after := range files {
		path, at := filepath.Join(dir, name), backedUpAt.Add(after)
		testenv.Must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		testenv.Must(t, os.WriteFile(path, nil, 0o600))
		testenv.Must(t, os.Chtimes(path, at, at))
	}
	return dir
}

func restored(t *testing.T, dir, name string) *catalog.Catalog {
	t.Helper()
	_, err := Restore(dir, dir, name, twoNodesBackup(t))
	testenv.Must(t, err)
	c, err := catalog.Open(t.Context(), catalog.Config{Dir: filepath.Join(dir, CatalogDir)})
	testenv.Must(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func ownSandboxes(c *catalog.Catalog) (ids []string) {
	for _, sb := range c.SandboxesOn(c.Self()) {
		ids = append(ids, sb.ID)
	}
	return ids
}

func TestARestoreFindsWhatIsOnItsDisk(t *testing.T) {
	ofA, allOfA := map[string]time.Duration{"sandboxes/a1/disk": 0}, []string{"a1", "a2", "a3"}

	t.Run("it takes the name that it had", func(t *testing.T) {
		c := restored(t, diskWith(t, ofA), "")
		testenv.Equal(t, "its name", c.Self(), "a")
		testenv.Equal(t, "its sandboxes", ownSandboxes(c), allOfA)
	})

	t.Run("it keeps all that it had under a new name", func(t *testing.T) {
		c := restored(t, diskWith(t, ofA), "new")
		testenv.Equal(t, "its sandboxes", ownSandboxes(c), allOfA)
		sb, _ := c.Sandbox("a1")
		snapshot, _ := c.Snapshot("s")
		names := []string{sb.Replicas[0].Holders[0], sb.NodeLabels[warren.NodeNameLabel], snapshot.Holders[0], c.Member("new").Name, c.Member("a").Name}
		testenv.Equal(t, "the names in its records", names, []string{"new", "new", "new", "new", ""})
	})

	t.Run("a start before the restore changes nothing", func(t *testing.T) {
		for asked, want := range map[string]string{"": "new", "a": "a"} {
			dir := diskWith(t, ofA)
			early, err := Open(t.Context(), Config{Dir: dir, Name: "new", Log: slog.New(slog.DiscardHandler)})
			testenv.Must(t, err)
			early.Close()
			c := restored(t, dir, asked)
			testenv.Equal(t, "its name", c.Self(), want)
			testenv.Equal(t, "its sandboxes", ownSandboxes(c), allOfA)
		}
	})

	t.Run("a snapshot or an interpreter is enough to go by", func(t *testing.T) {
		testenv.Equal(t, "the snapshot's node", restored(t, diskWith(t, map[string]time.Duration{"snapshots/s/disk": 0}), "").Self(), "a")
		i, _ := restored(t, diskWith(t, map[string]time.Duration{"interpreters/i/1-digest": 0}), "new").Interpreter("i")
		testenv.Equal(t, "the interpreter's owner and holder", []string{i.Node, i.Holders[0]}, []string{"new", "new"})
	})

	t.Run("it gets one that moved to it, and none that it has left over", func(t *testing.T) {
		c := restored(t, diskWith(t, map[string]time.Duration{
			"sandboxes/b1/disk": time.Hour, "sandboxes/b2/disk": -time.Hour, "sandboxes/b3/disk": time.Hour,
		}), "a")
		testenv.Equal(t, "its sandboxes", ownSandboxes(c), append(allOfA, "b1"))
	})

	t.Run("an empty directory takes nothing from the survivors", func(t *testing.T) {
		testenv.Equal(t, "its sandboxes", ownSandboxes(restored(t, t.TempDir(), "new")), nil)
	})
}

func TestARestoreThatCannotReplaceTheIdentityLeavesTheLiveCatalog(t *testing.T) {
	dir := testenv.Filesystem(t, "ext4", 256<<20)
	node := mustStart(t, dir, "a", "")
	backup, err := node.Catalog.Export()
	testenv.Must(t, err)
	node.Close()
	makeImmutable(t, filepath.Join(dir, peerDir))

	_, err = Restore(dir, dir, "", backup)
	testenv.Fails(t, err, os.ErrPermission)

	replaced, _ := filepath.Glob(filepath.Join(dir, CatalogDir+".before-*"))
	testenv.Equal(t, "the catalogs that were replaced", len(replaced), 0)
	name, err := storedName(dir)
	testenv.Must(t, err)
	testenv.Equal(t, "the node of the live catalog", name, "a")
}

// makeImmutable keeps even root from changing a directory, until the test ends.
func makeImmutable(t *testing.T, dir string) {
	const immutable = 0x10 // FS_IMMUTABLE_FL
	f, err := os.Open(dir)
	testenv.Must(t, err)
	flags, err := unix.IoctlGetUint32(int(f.Fd()), unix.FS_IOC_GETFLAGS)
	testenv.Must(t, err)
	t.Cleanup(func() {
		testenv.Must(t, unix.IoctlSetPointerInt(int(f.Fd()), unix.FS_IOC_SETFLAGS, int(flags)))
		testenv.Must(t, f.Close())
	})
	testenv.Must(t, unix.IoctlSetPointerInt(int(f.Fd()), unix.FS_IOC_SETFLAGS, int(flags|immutable)))
}
