package outbound

import (
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/proxy/egress/credential"
	"github.com/warren-sandbox/warren/sandbox"
)

// RunConfigOf returns what a sandbox's commands start from: its own settings, and the variables that its rules need. under is its snapshot.
func RunConfigOf(sb sandbox.Record, under catalog.Snapshot) warren.RunConfig {
	if sb.ProxyConfig == nil {
		return sb.RunConfig
	}
	placeholders, providers := credential.Environment(sb.ProxyConfig)
	run := sb.RunConfig.With(warren.RunConfig{EnvVars: placeholders})
	run = run.With(sb.OwnRunConfig(under.RunConfig))
	run = run.With(warren.RunConfig{EnvVars: providers})
	// This reaches a Java that is installed later. It makes Java print a line, so only those that need it get it.
	if opensTLS(sb.ProxyConfig) {
		const options = wire.JavaOptionsVariable
		run.EnvVars[options] = strings.TrimSpace("-Djavax.net.ssl.trustStore=" + wire.JavaTrustStore + " " + run.EnvVars[options])
	}
	return run
}

// opensTLS reports whether a config can have the node answer for a server with a certificate of its own.
func opensTLS(config *warren.ProxyConfig) bool {
	if len(config.Rules)+len(config.Callbacks) > 0 {
		return true
	}
	confined := len(config.AccessControl.AllowList) > 0 || config.Approvals
	return confined && !slices.Contains(config.NoProxy, "*")
}
