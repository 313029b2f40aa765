// Package quickjs runs the QuickJS engine on wazero, and knows its calling conventions
// and its memory's layout. It is implementation, and no part of Warren's Go API.
package quickjs

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"

	"github.com/tetratelabs/wazero"
)

// The one build that this package knows.
const (
	Package = "quickjs-wasi@3.7.1"
	SHA256  = "4dc2ff0d041a35fa89e2b08158c4fd4b625aafd134a297eb8da33a99f776ee21"
)

// Facts about that build.
const (
	// stackBytes is the size of the C stack, at the bottom of memory. It holds nothing between calls.
	stackBytes = 1 << 20
	// The offsets of two fields in a JSContext.
	lexicalsOffset    = 264
	randomStateOffset = 280
)

// StackLimit is how much of the stack a script may use.
const StackLimit = 512 << 10

// Engine is the compiled module.
type Engine struct {
	runtime  wazero.Runtime
	cache    wazero.CompilationCache
	compiled wazero.CompiledModule
	// data is the module's initial memory above the stack.
	data []byte
	// fresh is a machine that has run the prelude.
	fresh Image
}

// Check returns an error unless wasm is the known build.
func Check(wasm []byte) error {
	if sum := sha256.Sum256(wasm); hex.EncodeToString(sum[:]) != SHA256 {
		return fmt.Errorf("it is not quickjs.wasm of %s: its sha256 is %x, and should be %s", Package, sum, SHA256)
	}
	return nil
}

// Load compiles the module, or takes it from cacheDir unless that is empty.
func Load(ctx context.Context, wasm []byte, cacheDir string) (*Engine, error) {
	if err := Check(wasm); err != nil {
		return nil, err
	}
	wasm, err := rewrite(wasm)
	if err != nil {
		return nil, err
	}
	return compile(ctx, wasm, cacheDir)
}

func compile(ctx context.Context, wasm []byte, cacheDir string) (_ *Engine, err error) {
	e := &Engine{}
	config := wazero.NewRuntimeConfig().WithDebugInfoEnabled(false)
	if cacheDir != "" {
		if e.cache, err = wazero.NewCompilationCacheWithDir(cacheDir); err != nil {
			return nil, err
		}
		config = config.WithCompilationCache(e.cache)
	}
	e.runtime = wazero.NewRuntimeWithConfig(ctx, config)
	defer func() {
		if err != nil {
			_ = e.Close()
		}
	}()
	if e.compiled, err = e.runtime.CompileModule(ctx, wasm); err != nil {
		return nil, err
	}
	if err := e.provideImports(ctx); err != nil {
		return nil, err
	}
	m, err := e.instantiate(0, 1<<30)
	if err != nil {
		return nil, err
	}
	defer m.Close()
	e.data = bytes.Clone(m.memory.bytes[stackBytes:])
	if err := m.boot(); err != nil {
		return nil, fmt.Errorf("run the prelude: %w", err)
	}
	e.fresh = m.Image(Image{})
	return e, nil
}

// Fresh returns the image of a new machine.
func (e *Engine) Fresh() Image { return e.fresh }

// IsFresh reports whether an image is that one, which all new machines share.
func (e *Engine) IsFresh(image Image) bool { return &image.memory[0] == &e.fresh.memory[0] }

// Close ends every machine.
func (e *Engine) Close() error {
	err := e.runtime.Close(context.Background())
	if e.cache != nil {
		err = errors.Join(err, e.cache.Close(context.Background()))
	}
	return err
}
