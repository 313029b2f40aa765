// Package credential adds to a guest's requests the secrets that the guest never holds.
//
// It is implementation, and no part of Warren's Go API.
package credential

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"

	"golang.org/x/net/http/httpguts"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/flight"
	"github.com/warren-sandbox/warren/proxy/egress/mask"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

// Config is what an [Injector] works from.
type Config struct {
	// ProxyConfig has passed [Check], and has its opaque values.
	warren.ProxyConfig
	// User and SandboxID say who asks, to a callback.
	User, SandboxID string
	// Secret returns one of the user's secrets as it is now.
	Secret func(name string) (value string, hosts []string, err error)
	// Sign vouches for a body that is sent to a callback's URL.
	Sign func(url string, body []byte) (string, error)
	// Client calls callbacks and token servers. It follows no redirect, and dials no closed address.
	Client *http.Client
	// SignsPlainHTTP lets an AWS rule apply without TLS, to a server whose URL the user wrote that way. A signature holds no secret.
	SignsPlainHTTP bool
}

// Injector adds one sandbox's credentials. It is safe for concurrent use.
type Injector struct {
	cfg     Config
	fetches flight.Group[fetched]

	mu    sync.Mutex
	cache map[string]fetched
}

// New returns an Injector.
func New(cfg Config) *Injector { return &Injector{cfg: cfg} }

// Covers reports whether a request to a target could get anything added.
func (in *Injector) Covers(t policy.Target) bool {
	return slices.ContainsFunc(in.cfg.Rules, func(r warren.ProxyRule) bool { return covers(r, t) }) || in.callbackFor(t) >= 0
}

func (in *Injector) callbackFor(t policy.Target) int {
	return slices.IndexFunc(in.cfg.Callbacks, func(c warren.ProxyCallback) bool { return policy.Covers(c.MatchHosts, t.Host) })
}

// Request is a guest's request that is about to be sent.
type Request struct {
	*http.Request
	// Target is the host whose certificate will be verified.
	Target policy.Target
	// Peek returns the start of the body, which is still to be sent, and whether that is all of it.
	Peek func(limit int64) (data []byte, whole bool, err error)
}

// Injection is what was added to a request.
type Injection struct {
	// Rule names the rule that applied. It is empty if nothing was added.
	Rule string
	// Secrets names the stored ones that were used.
	Secrets []string
	// Sent has every text that the guest must not get back.
	Sent []string
	// Fleeting is one more such text, which is good for this request alone.
	Fleeting string
	// Embedded is one of Sent that opens nothing alone, and may be encoded in a token that the answer issues.
	Embedded string
	// Stored says that a successful answer is an object as it was stored, whose coding is part of it.
	Stored bool
	// GuestSigned names the headers that the guest signed with an AWS key of its own, on a
	// request to which nothing was added. A change to one would void that signature.
	GuestSigned []string
}

// Inject adds the credentials that a request calls for. On error it must not be sent.
func (in *Injector) Inject(r Request) (done Injection, err error) {
	secure := r.URL.Scheme == "https"
	for _, rule := range in.cfg.Rules {
		if !matches(rule, r.Target, r.Request) {
			continue
		}
		secure := secure || in.cfg.SignsPlainHTTP && rule.Type == warren.RuleAWS
		if !secure && rule.Type != warren.RuleHeaders {
			return done, policy.Refuse(rule.Name, "credentials go only over TLS; use https://%s", r.Target.Host)
		}
		if !secure && !fitsPlainHTTP(rule) {
			continue
		}
		done.Rule = rule.Name
		switch rule.Type {
		case warren.RuleAWS:
			err = in.signForAWS(r, rule.AWS, &done)
		case warren.RuleGCP:
			err = in.addGCPToken(r, rule.GCP, &done)
		default:
			err = in.setHeaders(r.Header, rule, r.Target.Host, &done)
		}
		if err != nil {
			err = fmt.Errorf("rule %q: %w", rule.Name, err)
		}
		return done, err
	}
	if i := in.callbackFor(r.Target); i >= 0 && secure {
		done.Rule = fmt.Sprint("callbacks.", i)
		if err = in.callBack(r, i, &done); err != nil {
			err = fmt.Errorf("the callback for %s: %w", r.Target.Host, err)
		}
	}
	return done, err
}

// Secrets returns what the rules for a target could send it. A server may give
// back in one answer what it got in another request.
func (in *Injector) Secrets(t policy.Target) []string {
	var would Injection
	for _, rule := range in.cfg.Rules {
		if !covers(rule, t) {
			continue
		}
		// What can't be resolved can't be sent.
		if rule.AWS != nil {
			_, _ = in.resolve(rule.AWS.AccessKeyID, t.Host, &would)
			_, _ = in.resolve(rule.AWS.SecretAccessKey, t.Host, &would)
		} else {
			_ = in.setHeaders(http.Header{}, rule, t.Host, &would)
		}
	}
	return would.Sent
}

// resolve returns the text of a value that is to be sent to a host.
func (in *Injector) resolve(v warren.ProxyValue, host string, done *Injection) (text string, err error) {
	if v.Type == warren.Opaque {
		done.Sent = append(done.Sent, v.Value)
		if v.Value == "" {
			err = errors.New("an opaque value can no longer be unsealed; set proxy_config again")
		}
	}
	if v.Type != warren.WorkspaceSecret {
		return v.Value, err
	}
	short := false
	text = reference.ReplaceAllStringFunc(v.Value, func(braced string) string {
		name := braced[1 : len(braced)-1]
		value, hosts, missing := in.cfg.Secret(name)
		switch {
		case missing != nil:
			err = missing
		case !policy.Covers(hosts, host):
			err = policy.Refuse("secret "+name, "secret %s is not bound to %s", name, host)
		case !slices.Contains(done.Secrets, name):
			done.Secrets = append(done.Secrets, name)
		}
		done.Sent = append(done.Sent, value)
		short = short || len(value) < mask.MinBytes
		return value
	})
	if short && err == nil {
		// Too short to be masked alone, it still is as a part of the whole value.
		done.Sent = append(done.Sent, text)
	}
	return text, err
}

func (in *Injector) setHeaders(h http.Header, rule warren.ProxyRule, host string, done *Injection) error {
	for _, header := range rule.Headers {
		value, err := in.resolve(header.ProxyValue, host, done)
		if err != nil {
			return err
		}
		if !httpguts.ValidHeaderFieldValue(value) {
			return fmt.Errorf("the value of %s has a line break or a control character", header.Name)
		}
		h.Set(header.Name, value)
	}
	if b := rule.BasicAuth; b != nil {
		password, err := in.resolve(b.Password, host, done)
		if err != nil {
			return err
		}
		login := base64.StdEncoding.EncodeToString([]byte(b.Username + ":" + password))
		done.Sent = append(done.Sent, login)
		h.Set("Authorization", "Basic "+login)
	}
	return nil
}
