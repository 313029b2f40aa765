package images

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/warren-sandbox/warren"
)

// Guard keeps pulls from the addresses that users may not reach. Its methods take a
// host:port, and refuse with [warren.ErrForbidden].
type Guard interface {
	// DialPublic connects to one of the host's addresses that it has checked.
	DialPublic(ctx context.Context, address string) (net.Conn, error)
	// CheckPublic checks the addresses of a host that a proxy is to connect to.
	CheckPublic(ctx context.Context, address string) error
}

// Reach says where a pull may send requests.
type Reach struct {
	// Guard checks every host but those that the operator names. Nil checks none.
	Guard Guard
	// Private lists the hosts that the operator names, besides mirrors and insecure registries.
	Private []string
}

// guardedTransport judges each request by itself, so a redirect or a token service is held to the same rule as the registry.
type guardedTransport struct {
	guard Guard
	// named has the operator's hosts, as host:port.
	named map[string]bool
	// The two keep their connections apart, so that a checked request never reuses an unchecked one.
	unchecked, checked *http.Transport
}

// name lets pulls reach a host. With no port, it stands for those of HTTP and HTTPS.
func (t *guardedTransport) name(host string) {
	for _, scheme := range []string{"http", "https"} {
		t.named[addressOf(&url.URL{Scheme: scheme, Host: host})] = true
	}
}

func addressOf(u *url.URL) string {
	usualPort := "443"
	if u.Scheme == "http" {
		usualPort = "80"
	}
	return net.JoinHostPort(strings.ToLower(u.Hostname()), cmp.Or(u.Port(), usualPort))
}

func (t *guardedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	address := addressOf(r.URL)
	if t.guard == nil || t.named[address] {
		return t.unchecked.RoundTrip(r)
	}
	proxy, err := t.unchecked.Proxy(r)
	if err != nil {
		return nil, err
	}
	if proxy == nil {
		return t.checked.RoundTrip(r)
	}
	if err := t.guard.CheckPublic(r.Context(), address); err != nil {
		return nil, explainRefusal(address, err)
	}
	return t.unchecked.RoundTrip(r)
}

func (t *guardedTransport) dialChecked(ctx context.Context, _, address string) (net.Conn, error) {
	conn, err := t.guard.DialPublic(ctx, address)
	if err != nil {
		return nil, explainRefusal(address, err)
	}
	return stallConn{conn}, nil
}

func (t *guardedTransport) CloseIdleConnections() {
	t.unchecked.CloseIdleConnections()
	t.checked.CloseIdleConnections()
}

func explainRefusal(address string, err error) error {
	if !errors.Is(err, warren.ErrForbidden) {
		return err
	}
	return warren.Errorf(warren.ErrForbidden, "%.300s is refused, and no --private-registry names it: %w", address, err)
}
