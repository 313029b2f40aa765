package volume

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestAVersionOfFormat1OpensWholeAndADamagedOrNewerOneIsRefused(t *testing.T) {
	testenv.Reads(t, "testdata/v1/"+labelFile, &label{})
	versions, err := OpenVersions(t.TempDir(), new(cowfs.Digests))
	testenv.Must(t, err)
	const digest = "af318e31744d99ab8f15b042d587537fc0cb9821a40522cbc6289f3d41870c43"
	staged := filepath.Join(t.TempDir(), "staged")
	testenv.Must(t, os.CopyFS(staged, os.DirFS("testdata/v1")))
	testenv.Must(t, versions.Install(t.Context(), staged, digest))
	testenv.Equal(t, "the versions of its volume", versions.SavedFrom("id"), []string{digest})

	testenv.Must(t, os.WriteFile(versions.Disk(digest), []byte("other"), 0o600))
	testenv.Fails(t, versions.Verify(t.Context(), digest, time.Now()), nil, "doesn't match")
	testenv.Must(t, os.WriteFile(filepath.Join(versions.Dir(digest), labelFile), []byte(`{"version":2,"volume_id":[]}`), 0o600))
	testenv.Fails(t, versions.Verify(t.Context(), digest, time.Now()), warren.ErrUnsupported, "later release")
}
