package assets

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/internal/npm"
)

const terminalVersion = "6.0.0"

// TerminalPackage is the npm package of the web console's terminal.
const TerminalPackage = "@xterm/xterm@" + terminalVersion

// terminalFiles has the SHA-256 of each file that is kept of that package.
var terminalFiles = map[string]string{
	"lib/xterm.mjs": "b336ec65a086c056d4804b3d4c2347da5663d3f23c3f25be866467bd8857ad59",
	"css/xterm.css": "854a7c0fb70e8b1a083c16797ab827299fb18744f5ad34f227b48337e33293c6",
	"LICENSE":       "b569f629d00f2626a8100df2a1798210535621e42164dfd426a6fe5aac7b0ccd",
}

// TerminalDir is where those files are, if they are there. It is named by the
// version, so that nodes of different releases can share the assets.
func TerminalDir(dir string) string { return filepath.Join(dir, "xterm-"+terminalVersion) }

func (s *setup) ensureTerminal(ctx context.Context) error {
	dir := TerminalDir(s.Dir)
	_, damage := readTerminal(func(path string) ([]byte, error) { return os.ReadFile(filepath.Join(dir, filepath.Base(path))) })
	var files map[string][]byte
	var err error
	switch {
	case s.Terminal == "" || s.Terminal == "none" || s.Terminal == "auto" && damage == nil:
		return nil
	case s.Terminal == "auto":
		s.Log.Info("getting the console's terminal with npm", "package", TerminalPackage)
		if files, err = downloadTerminal(ctx); err != nil {
			s.Log.Warn("the console's terminal is off, because xterm.js couldn't be had; "+
				"install npm, or give --terminal the package's archive", "error", err)
			return nil
		}
	default:
		if files, err = loadTerminal(s.Terminal); err != nil {
			return warren.Invalidf("terminal", "--terminal takes auto, none or the path of the archive that `npm pack %s` writes: %w",
				TerminalPackage, err)
		}
	}
	if err := makeDir(dir); err != nil {
		return err
	}
	for name, data := range files {
		if err := durable.WriteFile(filepath.Join(dir, name), data, 0o444); err != nil {
			return err
		}
	}
	return nil
}

func downloadTerminal(ctx context.Context) (map[string][]byte, error) {
	archive, err := npm.Pack(ctx, TerminalPackage)
	if err != nil {
		return nil, err
	}
	return unpackTerminal(archive)
}

func loadTerminal(path string) (map[string][]byte, error) {
	archive, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return unpackTerminal(archive)
}

func unpackTerminal(archive []byte) (map[string][]byte, error) {
	return readTerminal(func(path string) ([]byte, error) { return npm.File(archive, path) })
}

// readTerminal returns the files by their base names, if every one is genuine.
func readTerminal(read func(path string) ([]byte, error)) (map[string][]byte, error) {
	files := map[string][]byte{}
	for path, want := range terminalFiles {
		data, err := read(path)
		if err != nil {
			return nil, err
		}
		if got := fmt.Sprintf("%x", sha256.Sum256(data)); got != want {
			return nil, fmt.Errorf("its %s has the sha256 %s, and should have %s", path, got, want)
		}
		files[filepath.Base(path)] = data
	}
	return files, nil
}
