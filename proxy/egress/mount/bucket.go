package mount

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

const (
	awsHost    = "s3.amazonaws.com"
	googleHost = "storage.googleapis.com"
	// googleScopes begins those of Cloud Storage.
	googleScopes = "https://www.googleapis.com/auth/devstorage."
)

// Bucket is where a mount's requests go. Google's are sent to its XML API, which is S3's with other names for some headers.
type Bucket struct {
	// Target is the server, and Scheme is "https" or "http".
	Target policy.Target
	Scheme string

	mount        warren.Mount
	name, prefix string
	// host is the Host of a request, and base is what comes before a key's slash in its path.
	host, base string
}

// BucketOf returns that of a mount which has passed [Check], or nil for a repository.
func BucketOf(m warren.Mount) *Bucket {
	b := &Bucket{mount: m}
	b.name, b.prefix = m.Bucket()
	endpoint, inHost := &url.URL{Scheme: "https", Host: googleHost}, false
	switch {
	case m.S3 != nil:
		endpoint, inHost = s3Endpoint(m.S3)
	case m.GCS == nil:
		return nil
	case m.GCS.Location != "":
		endpoint.Host = "storage." + m.GCS.Location + ".rep.googleapis.com"
	}
	b.base = strings.TrimSuffix(endpoint.Path, "/")
	if inHost {
		endpoint.Host = b.name + "." + endpoint.Host
	} else {
		b.base += "/" + b.name
	}
	b.Target, _ = targetOf(endpoint)
	b.Scheme = endpoint.Scheme
	b.host = b.Target.Host
	if endpoint.Port() != "" {
		b.host = net.JoinHostPort(b.host, strconv.Itoa(int(b.Target.Port)))
	}
	return b
}

// s3Endpoint also reports whether the bucket's name goes in the host.
func s3Endpoint(s *warren.S3Mount) (endpoint *url.URL, inHost bool) {
	endpoint, _ = url.Parse(s.EndpointURL)
	if endpoint.Host == awsHost && s.Region != defaultRegion {
		// That one only redirects to the region's own.
		endpoint.Host = "s3." + s.Region + ".amazonaws.com"
	}
	// No certificate covers a name with more dots, and a host has neither capitals nor underscores.
	fitsHost := !strings.ContainsAny(s.Bucket, "._") && s.Bucket == strings.ToLower(s.Bucket) && len(s.Bucket) <= 63
	return endpoint, !s.PathStyle && fitsHost
}

func targetOf(u *url.URL) (policy.Target, error) {
	host, err := policy.CredentialHost(u.Hostname())
	if err != nil || strings.Contains(host, "*") {
		return policy.Target{}, errors.New("its host must be a name, since credentials are never sent to a bare address")
	}
	port, err := strconv.ParseUint(cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]), 10, 16)
	if err != nil || port == 0 {
		return policy.Target{}, errors.New("its port is not from 1 to 65535")
	}
	return policy.Target{Host: host, Port: uint16(port)}, nil
}

// Rule returns the one that adds the bucket's credentials. It returns false if the sandbox's own rules are to.
func (b *Bucket) Rule(auth warren.MountAuth) (warren.ProxyRule, bool) {
	rule := warren.ProxyRule{Name: b.ruleName(), Type: warren.RuleAWS, AWS: auth.AWS, MatchHosts: []string{b.Target.Host}}
	if b.mount.GCS == nil {
		return rule, auth.AWS != nil
	}
	scope := googleScopes + "read_write"
	if b.mount.ReadOnly {
		scope = googleScopes + "read_only"
	}
	rule.Type, rule.AWS = warren.RuleGCP, nil
	rule.GCP = &warren.GCPAuth{ServiceAccountJSON: auth.GCP.ServiceAccountJSON, Scopes: []string{scope}}
	return rule, true
}

func (b *Bucket) ruleName() string { return "mount " + b.mount.ID }
