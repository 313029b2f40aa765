package interp

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/interp/internal/quickjs"
)

// The engine is the file quickjs.wasm of an npm package.
const (
	EnginePackage = quickjs.Package
	EngineSHA256  = quickjs.SHA256
)

// Engine is QuickJS, compiled for this processor. It is safe for concurrent use.
type Engine struct{ compiled *quickjs.Engine }

// Load compiles the engine. Unless cacheDir is empty it keeps the machine code there, which
// makes the next Load much quicker. Whoever can write to it can run code in this process.
func Load(ctx context.Context, wasm []byte, cacheDir string) (*Engine, error) {
	if err := CheckEngine(wasm); err != nil {
		return nil, err
	}
	compiled, err := quickjs.Load(ctx, wasm, cacheDir)
	if err != nil {
		return nil, fmt.Errorf("load the engine: %w", err)
	}
	return &Engine{compiled}, nil
}

// Close frees the engine. Close its interpreters first.
func (e *Engine) Close() error { return e.compiled.Close() }

// CheckEngine returns an error unless wasm has the hash [EngineSHA256].
func CheckEngine(wasm []byte) error {
	if err := quickjs.Check(wasm); err != nil {
		return warren.Errorf(warren.ErrInvalid, "wrong engine: %w", err)
	}
	return nil
}

// Download gets the engine with the npm client, from the registry that npm is set to use.
func Download(ctx context.Context) ([]byte, error) {
	dir, err := os.MkdirTemp("", "warren-engine-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	npm := exec.CommandContext(ctx, "npm", "pack", "--ignore-scripts", "--loglevel=error", EnginePackage)
	npm.Dir = dir
	var complaint bytes.Buffer
	npm.Stderr = &complaint
	name, err := npm.Output()
	if err != nil {
		return nil, fmt.Errorf("npm pack %s: %w %s", EnginePackage, err, bytes.TrimSpace(complaint.Bytes()))
	}
	archive, err := os.ReadFile(filepath.Join(dir, string(bytes.TrimSpace(name))))
	if err != nil {
		return nil, err
	}
	wasm, err := unpack(archive)
	if err != nil {
		return nil, fmt.Errorf("unpack %s: %w", EnginePackage, err)
	}
	return wasm, CheckEngine(wasm)
}

func unpack(archive []byte) ([]byte, error) {
	plain, err := gzip.NewReader(bytes.NewReader(archive))
	if err != nil {
		return nil, err
	}
	for files := tar.NewReader(plain); ; {
		switch header, err := files.Next(); {
		case errors.Is(err, io.EOF):
			return nil, errors.New("it has no quickjs.wasm")
		case err != nil:
			return nil, err
		case header.Name == "package/quickjs.wasm":
			return io.ReadAll(io.LimitReader(files, 64<<20))
		}
	}
}
