package main

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/internal/durable"
)

// strictFile marks a data directory that never served plain HTTP off loopback unasked.
// One from a release that did has none, and its node must still start as it used to.
const strictFile = "refuse-plain-http"

func isNewDataDir(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, cluster.CatalogDir))
	return errors.Is(err, fs.ErrNotExist)
}

func markIfNew(dir string) error {
	if !isNewDataDir(dir) {
		return nil
	}
	return durable.WriteFile(filepath.Join(dir, strictFile), nil, 0o600)
}

// checkPlainHTTP is for a listener that is off loopback, and has no TLS.
func (f *serveFlags) checkPlainHTTP(log *slog.Logger) error {
	_, err := os.Stat(filepath.Join(f.node.Dir, strictFile))
	// A public URL says either that a proxy serves HTTPS, or that clients are to use HTTP.
	if !f.allowPlainHTTP && f.publicURL == "" && (err == nil || isNewDataDir(f.node.Dir)) {
		return errors.New("off loopback, plain HTTP would expose API keys and secrets; give --tls-cert and --tls-key, or --public-url for a proxy that serves HTTPS, or --allow-plain-http")
	}
	log.Warn("API keys and secrets will cross the network in plain text; use --tls-cert and --tls-key, or a proxy that serves HTTPS")
	return nil
}
