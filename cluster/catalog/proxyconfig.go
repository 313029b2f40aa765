package catalog

import (
	"maps"
	"slices"

	"github.com/warren-sandbox/warren"
)

// CloneProxyConfig returns a copy that shares no memory. Nil stays nil.
func CloneProxyConfig(config *warren.ProxyConfig) *warren.ProxyConfig {
	c := clonePointer(config)
	if c == nil {
		return nil
	}
	c.AccessControl = warren.AccessControl{
		AllowList: slices.Clone(c.AccessControl.AllowList),
		DenyList:  slices.Clone(c.AccessControl.DenyList),
	}
	c.NoProxy = slices.Clone(c.NoProxy)
	c.Rules, c.Callbacks = slices.Clone(c.Rules), slices.Clone(c.Callbacks)
	for i := range c.Rules {
		r := &c.Rules[i]
		r.MatchHosts = slices.Clone(r.MatchHosts)
		r.MatchPaths = slices.Clone(r.MatchPaths)
		r.MatchHeaders = slices.Clone(r.MatchHeaders)
		r.Headers, r.EnvVars = slices.Clone(r.Headers), maps.Clone(r.EnvVars)
		r.Enabled = clonePointer(r.Enabled)
		r.BasicAuth = clonePointer(r.BasicAuth)
		r.AWS = clonePointer(r.AWS)
		r.GCP = clonePointer(r.GCP)
		if r.GCP != nil {
			r.GCP.Scopes = slices.Clone(r.GCP.Scopes)
		}
	}
	for i := range c.Callbacks {
		callback := &c.Callbacks[i]
		callback.MatchHosts, callback.RequestHeaders = slices.Clone(callback.MatchHosts), slices.Clone(callback.RequestHeaders)
	}
	return c
}

func clonePointer[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}
