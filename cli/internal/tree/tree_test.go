package tree_test

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"testing"
	"testing/iotest"

	"github.com/warren-sandbox/warren/cli/internal/tree"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

func TestNothingFromASandboxLandsOutsideTheDestination(t *testing.T) {
	outside := t.TempDir()
	precious := filepath.Join(outside, "precious")
	testenv.Must(t, os.WriteFile(precious, []byte("kept"), 0o600))
	for _, entries := range [][]testimage.Entry{
		{testimage.File("../precious", "lost")},
		{testimage.File(precious, "lost")},
		{testimage.Symlink("up", outside), testimage.File("up/precious", "lost")},
		{testimage.Link("twin", "../precious")},
	} {
		testenv.Fails(t, tree.Unpack(bytes.NewReader(testimage.Tar(t, entries...)), filepath.Join(outside, "into")), nil, "escapes")
	}
	testenv.Fails(t, tree.Save(precious, iotest.ErrReader(io.ErrUnexpectedEOF), 0o644), io.ErrUnexpectedEOF)
	text, _ := os.ReadFile(precious)
	left, _ := os.ReadDir(outside)
	testenv.Equal(t, "the file, and the entries beside it", []any{string(text), len(left)}, []any{"kept", 2})
}
