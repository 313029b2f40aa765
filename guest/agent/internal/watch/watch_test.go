package watch

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func watching(t *testing.T, recursive bool) (dir string, w *Watch) {
	dir = t.TempDir()
	w, err := new(Set).Start(wire.Watch{Place: wire.Place{Path: dir}, Recursive: recursive})
	testenv.Must(t, err)
	t.Cleanup(w.Close)
	return dir, w
}

func taken(t *testing.T, w *Watch) []wire.Change {
	changes, err := w.Take()
	testenv.Must(t, err)
	return changes
}

func TestARecursiveWatchFollowsADirectoryThatIsMadeAndMoved(t *testing.T) {
	dir, w := watching(t, true)
	testenv.Must(t, os.Mkdir(filepath.Join(dir, "a"), 0o755))
	testenv.Equal(t, "after mkdir", taken(t, w), []wire.Change{{Name: "a", Kind: wire.ChangeCreate}})
	testenv.Must(t, os.Rename(filepath.Join(dir, "a"), filepath.Join(dir, "b")))
	testenv.Equal(t, "after the move", taken(t, w), []wire.Change{{Name: "a", Kind: wire.ChangeRename}, {Name: "b", Kind: wire.ChangeCreate}})
	testenv.Must(t, os.WriteFile(filepath.Join(dir, "b/f"), []byte("x"), 0o644))
	testenv.Equal(t, "after a write", taken(t, w), []wire.Change{{Name: "b/f", Kind: wire.ChangeCreate}, {Name: "b/f", Kind: wire.ChangeWrite}})
}

func TestAWatchThatIsNotReadSaysThatItLostChanges(t *testing.T) {
	dir, w := watching(t, false)
	name := strings.Repeat("n", 240)
	for i := range maxPendingBytes / len(name) {
		testenv.Must(t, os.Symlink("target", filepath.Join(dir, fmt.Sprint(name, i))))
	}
	_, err := w.Take()
	testenv.Fails(t, err, errOverflow)
}
