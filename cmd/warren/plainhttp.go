package main

import (
	"errors"
	"log/slog"
)

// checkPlainHTTP is for a listener that is off loopback, and has no TLS.
func (f *serveFlags) checkPlainHTTP(log *slog.Logger) error {
	// A public URL says either that a proxy serves HTTPS, or that clients are to use HTTP.
	if !f.allowPlainHTTP && f.publicURL == "" {
		return errors.New("off loopback, plain HTTP would expose API keys and secrets; " +
			"give --tls-cert and --tls-key, or --public-url for a proxy that serves HTTPS, or --allow-plain-http")
	}
	log.Warn("API keys and secrets will cross the network in plain text; use --tls-cert and --tls-key, or a proxy that serves HTTPS")
	return nil
}
