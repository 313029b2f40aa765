package assets

import (
	"log/slog"
	"os"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestTheEngineIsCheckedAndItsLackOnlyWarns(t *testing.T) {
	genuine, dir := testenv.Engine(t), t.TempDir()
	t.Setenv("PATH", "")
	var log strings.Builder
	ensure := func(engine string) error {
		log.Reset()
		return (&setup{Config: Config{Dir: dir, Engine: engine, Log: slog.New(slog.NewTextHandler(&log, nil))}}).ensureEngine(t.Context())
	}
	testenv.Must(t, ensure("auto"))
	testenv.Contains(t, log.String(), "interpreters are off", "install npm")
	testenv.Fails(t, ensure("engine_test.go"), warren.ErrInvalid, "--engine", "sha256")
	_, err := os.Stat(EnginePath(dir))
	testenv.Fails(t, err, os.ErrNotExist)

	testenv.Must(t, ensure(genuine))
	testenv.Must(t, ensure("auto"))
	testenv.Equal(t, "what it says once it has the engine", log.String(), "")
}
