package cli

import (
	"fmt"
	"io"
	"log/slog"

	"github.com/spf13/cobra"
)

var logLevels = map[string]slog.Level{"debug": slog.LevelDebug, "info": slog.LevelInfo, "warn": slog.LevelWarn, "error": slog.LevelError}

// logFlags say what a node logs, and how.
type logFlags struct{ format, level string }

func (f *logFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.format, "log-format", "text", "the log's `format`: text or json")
	cmd.Flags().StringVar(&f.level, "log-level", "info", "the least `level` to log: debug, which has each request, info, warn or error")
	completeFlag(cmd, "log-format", "text", "json")
	completeFlag(cmd, "log-level", "debug", "info", "warn", "error")
}

func (f logFlags) open(w io.Writer) (*slog.Logger, error) {
	level, ok := logLevels[f.level]
	options := &slog.HandlerOptions{Level: level}
	switch {
	case !ok:
		return nil, fmt.Errorf("--log-level %.40q must be debug, info, warn or error", f.level)
	case f.format == "text":
		return slog.New(slog.NewTextHandler(w, options)), nil
	case f.format == "json":
		return slog.New(slog.NewJSONHandler(w, options)), nil
	}
	return nil, fmt.Errorf("--log-format %.40q must be text or json", f.format)
}
