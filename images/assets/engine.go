package assets

import (
	"context"
	"os"
	"path/filepath"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/interp"
)

// EnginePath is where the interpreters' engine is, if it is there. It is named by its hash and
// is never replaced, because a saved interpreter needs the engine that it began with.
func EnginePath(dir string) string {
	return filepath.Join(dir, "engines", interp.EngineSHA256+".wasm")
}

func (s *setup) ensureEngine(ctx context.Context) error {
	path := EnginePath(s.Dir)
	wasm, err := os.ReadFile(path)
	intact := err == nil && interp.CheckEngine(wasm) == nil
	switch {
	case s.Engine == "" || s.Engine == "none" || s.Engine == "auto" && intact:
		return nil
	case s.Engine == "auto":
		s.Log.Info("getting the interpreters' engine with npm", "package", interp.EnginePackage)
		if wasm, err = interp.Download(ctx); err != nil {
			s.Log.Warn("interpreters are off, because their engine couldn't be had; "+
				"install npm, or give --engine the package's quickjs.wasm", "error", err)
			return nil
		}
	default:
		if wasm, err = os.ReadFile(s.Engine); err == nil {
			err = interp.CheckEngine(wasm)
		}
		if err != nil {
			return warren.Invalidf("engine", "--engine takes auto, none or the path of quickjs.wasm: %w", err)
		}
	}
	if err := makeDir(filepath.Dir(path)); err != nil {
		return err
	}
	return durable.WriteFile(path, wasm, 0o444)
}
