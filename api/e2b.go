package api

import (
	"net/http"
	"net/url"

	"github.com/warren-sandbox/warren/api/e2b"
)

// newE2B returns the dialect of E2B, which shares this one's limits, relay and logs.
func (s *server) newE2B() *e2b.Server {
	public, _ := url.Parse(s.PublicURL)
	return e2b.New(e2b.Config{
		Control:      s.Control,
		Cluster:      s.Cluster,
		Relay:        s.relay,
		Ingress:      s.ingress,
		Domain:       s.ServiceDomain,
		APIHost:      public.Hostname(),
		Closing:      s.Closing,
		PortPattern:  servicePattern,
		Base:         s.base,
		Identify:     identify,
		NoteSandbox:  noteSandbox,
		WhileAllowed: whileAllowed,
		Count: func(w http.ResponseWriter, r *http.Request, user string) error {
			noteUser(w, user)
			return s.rates.take(w, r, user)
		},
	})
}
