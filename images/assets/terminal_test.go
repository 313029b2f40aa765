package assets

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestTheTerminalIsCheckedAndItsLackOnlyWarns(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", "")
	var log strings.Builder
	ensure := func(terminal string) error {
		log.Reset()
		return (&setup{Config: Config{Dir: dir, Terminal: terminal, Log: slog.New(slog.NewTextHandler(&log, nil))}}).ensureTerminal(t.Context())
	}
	pack := func(content func(name string) []byte) string {
		var archive bytes.Buffer
		compressed := gzip.NewWriter(&archive)
		files := tar.NewWriter(compressed)
		for path := range terminalFiles {
			data := content(filepath.Base(path))
			testenv.Must(t, files.WriteHeader(&tar.Header{Name: "package/" + path, Size: int64(len(data))}))
			_, _ = files.Write(data)
		}
		path := filepath.Join(t.TempDir(), "xterm.tgz")
		testenv.Must(t, errors.Join(files.Close(), compressed.Close(), os.WriteFile(path, archive.Bytes(), 0o600)))
		return path
	}
	testenv.Must(t, ensure("auto"))
	testenv.Contains(t, log.String(), "terminal is off", "install npm")
	testenv.Fails(t, ensure(pack(func(string) []byte { return []byte("forged") })), warren.ErrInvalid, "--terminal", "sha256")
	_, err := os.Stat(TerminalDir(dir))
	testenv.Fails(t, err, os.ErrNotExist)

	testenv.Must(t, ensure(pack(func(name string) []byte {
		data, err := os.ReadFile(filepath.Join(TerminalDir(testenv.Assets(t)), name))
		if err != nil {
			testenv.Skip(t, "xterm.js, which `warren setup` puts in the assets")
		}
		return data
	})))
	testenv.Must(t, ensure("auto"))
	testenv.Equal(t, "what it says once it has the terminal", log.String(), "")
	testenv.Must(t, os.Remove(filepath.Join(TerminalDir(dir), "xterm.css")))
	testenv.Must(t, ensure("auto"))
	testenv.Contains(t, log.String(), "getting the console's terminal")
}
