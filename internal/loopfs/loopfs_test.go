package loopfs_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/warren-sandbox/warren/internal/loopfs"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestMountOnADirectoryThatExistsLeavesItsImageAlone(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "data")
	testenv.Must(t, os.Mkdir(dir, 0o700))
	testenv.Must(t, os.WriteFile(dir+".xfs", []byte("in use"), 0o600))

	_, err := loopfs.Mount(dir, "xfs", 16)
	testenv.Fails(t, err, fs.ErrExist)
	image, err := os.ReadFile(dir + ".xfs")
	testenv.Must(t, err)
	testenv.Equal(t, "the image", string(image), "in use")
}
