package wrapper

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestAContainersFileIsReadAsItSeesIt(t *testing.T) {
	root, volume := t.TempDir(), t.TempDir()
	testenv.Must(t, os.WriteFile(filepath.Join(root, "own"), []byte("the image's"), 0o644))
	testenv.Must(t, os.Symlink("/own", filepath.Join(root, "link")))
	testenv.Must(t, os.WriteFile(filepath.Join(volume, "bundle"), []byte("the volume's"), 0o644))
	mounts := []any{
		object{"destination": "/certs", "source": volume},
		object{"destination": "/etc/file", "source": filepath.Join(volume, "bundle")},
		object{"destination": "/proc", "source": "proc"},
	}
	for path, want := range map[string]string{
		"/link": "the image's", "/certs/bundle": "the volume's", "/etc/file": "the volume's", "/certs": "", "/proc/version": "",
	} {
		testenv.Equal(t, path, string(readIn(locate(root, mounts, path))), want)
	}
}

func TestNothingIsMountedInADevThatTheGuestShares(t *testing.T) {
	dev := func(options ...any) []any { return []any{object{"destination": "/dev", "options": options}} }
	got := []bool{hasOwnDev(nil), hasOwnDev(dev("rbind", "rshared")), hasOwnDev(dev("rbind", "rprivate"))}
	testenv.Equal(t, "no /dev, a shared one and a private one", got, []bool{false, false, true})
}
