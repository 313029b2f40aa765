package e2b

import (
	"cmp"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/guest/jupyter"
)

const (
	// daemonPort is that of E2B's daemon, whose routes the node serves itself.
	daemonPort = 49983

	sandboxHeader = "E2b-Sandbox-Id"
	portHeader    = "E2b-Sandbox-Port"
	accessHeader  = "X-Access-Token"
	trafficHeader = "E2b-Traffic-Access-Token"
)

// destination is where a request is for.
type destination struct {
	// inside is false for the control plane.
	inside bool
	// sandbox is empty for a signed URL that names none.
	sandbox string
	// port is zero if the request's is not one.
	port uint16
	// prefix is the start of the request's path that is not the route's.
	prefix string
	// ownHost says that it came by the host of one port, and not by one that all sandboxes share.
	ownHost bool
}

// isPort reports whether the request is for a server of the guest's own.
func (d destination) isPort() bool { return d.inside && d.port != daemonPort && d.port != jupyter.Port }

// hosts recognizes E2B's host names under one domain.
type hosts struct {
	domain  string
	pattern *regexp.Regexp
}

func newHosts(domain string) hosts {
	domain = cmp.Or(strings.ToLower(domain), "localhost")
	name, _, _ := strings.Cut(domain, ":")
	const label = `(api|sandbox|([1-9]\d{0,4})-([0-9a-z]+))`
	return hosts{domain, regexp.MustCompile(`^` + label + `\.` + regexp.QuoteMeta(name) + `\.?(?::\d+)?$`)}
}

// domainFor returns the domain as a client of that base URL must write it.
func (h hosts) domainFor(base string) string {
	u, err := url.Parse(base)
	if err != nil || u.Port() == "" || strings.Contains(h.domain, ":") {
		return h.domain
	}
	return h.domain + ":" + u.Port()
}

// destinationOf reports whether a request is E2B's, and if so where it is for.
func (h hosts) destinationOf(r *http.Request, apiHost string) (to destination, ours bool) {
	host := h.pattern.FindStringSubmatch(strings.ToLower(r.Host))
	if host != nil && host[2] != "" {
		return destination{inside: true, sandbox: host[3], port: portOf(host[2]), ownHost: true}, true
	}
	if strings.HasPrefix(r.URL.Path+"/", Prefix+"/") {
		to.prefix = Prefix
	}
	// The SDKs lose the prefix when they make a signed URL.
	signed := strings.TrimPrefix(r.URL.Path, to.prefix) == "/files" && r.URL.Query().Has("signature")
	shared := host != nil && strings.EqualFold((&url.URL{Host: r.Host}).Hostname(), apiHost)
	switch {
	case to.prefix == "" && !signed && (host == nil || shared && isWarrens(r.URL.Path)):
		return destination{}, false
	case r.Header.Get(sandboxHeader) != "":
		to.inside, to.sandbox = true, r.Header.Get(sandboxHeader)
		to.port = portOf(cmp.Or(r.Header.Get(portHeader), strconv.Itoa(daemonPort)))
	case signed:
		to.inside, to.port = true, daemonPort
	}
	return to, true
}

var connectPath = regexp.MustCompile(`^sandboxes/` + control.AddressPattern + `/connect$`)

// isWarrens reports whether a path is none of E2B's, on a host that has both protocols.
func isWarrens(path string) bool {
	first, rest, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	if first == "v2" {
		return rest != "sandboxes" && !strings.HasPrefix(rest, "templates") && !connectPath.MatchString(rest)
	}
	return !slices.Contains([]string{"v3", "sandboxes", "snapshots", "templates", "secrets", "volumes", "volumecontent"}, first)
}

func portOf(text string) uint16 {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil {
		return 0
	}
	return uint16(port)
}
