package images

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/distribution/reference"

	"github.com/warren-sandbox/warren"
)

// stall is how long a registry may say nothing.
const stall = time.Minute

// maxRefBytes is above the longest host, name, tag and digest together.
const maxRefBytes = 1024

// Credentials are the rights that a pull is made with. Nil has none.
type Credentials struct {
	// These are a login to one registry, or are empty. It goes to no other host, nor to
	// its mirrors. Host is as [RegistryHost] returns it.
	Host, Username, Password string
	// Admin exempts the pull from the [Guard].
	Admin bool
}

// CheckRef refuses a malformed reference, and returns the host of its registry.
func CheckRef(ref string) (host string, err error) {
	named, err := parseRef(ref)
	if err != nil {
		return "", err
	}
	return reference.Domain(named), nil
}

func parseRef(ref string) (reference.Named, error) {
	if len(ref) > maxRefBytes {
		return nil, warren.Errorf(warren.ErrInvalid, "an image reference may have up to %d bytes, and %.80q has more", maxRefBytes, ref)
	}
	named, err := reference.ParseDockerRef(ref)
	if err != nil {
		return nil, warren.Errorf(warren.ErrInvalid,
			"%q is not an image reference like python:3.13 or registry.example.com/team/app:1.2: %w", ref, err)
	}
	return named, nil
}

// RegistryHost returns the host that references use for the registry at a URL,
// whose scheme and path are optional.
func RegistryHost(address string) (string, error) {
	full := address
	if !strings.Contains(address, "://") {
		full = "https://" + address
	}
	u, err := url.Parse(full)
	if err != nil || u.Hostname() == "" || u.User != nil || u.Scheme != "https" && u.Scheme != "http" {
		return "", warren.Errorf(warren.ErrInvalid, "a registry's address is a host or a URL with no login, like registry.example.com:5000")
	}
	host := strings.ToLower(u.Host)
	// Docker Hub's API has hosts of its own, which references leave out.
	if strings.HasSuffix(host, "."+hubHost()) {
		return hubHost(), nil
	}
	return host, nil
}

// hubHost is the registry of a reference that names none.
func hubHost() string {
	host, _ := CheckRef("library")
	return host
}

// registries knows how to reach each registry.
type registries struct {
	// client goes only where users may, and adminClient anywhere.
	client, adminClient *http.Client
	mirrors             map[string][]*url.URL
	insecure            []string
	// helpers has the name of a program, by its registry.
	helpers map[string]string
}

func dialRegistry(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: 15 * time.Second}).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return stallConn{conn}, nil
}

func newRegistries(c Config) (*registries, error) {
	transport := &guardedTransport{
		guard: c.Reach.Guard, named: map[string]bool{},
		unchecked: docker.DefaultHTTPTransport(nil), checked: docker.DefaultHTTPTransport(nil),
	}
	transport.unchecked.DialContext = dialRegistry
	transport.checked.DialContext = transport.dialChecked
	transport.checked.Proxy = nil
	r := &registries{
		client: &http.Client{Transport: transport}, adminClient: &http.Client{Transport: transport.unchecked},
		mirrors: map[string][]*url.URL{}, helpers: map[string]string{},
	}
	for _, address := range c.Reach.Private {
		host, err := RegistryHost(address)
		if err != nil {
			return nil, warren.Invalidf("private-registry", "--private-registry %s: %w", address, err)
		}
		transport.name(host)
	}
	for _, address := range c.Insecure {
		host, err := RegistryHost(address)
		if err != nil {
			return nil, warren.Invalidf("insecure-registry", "--insecure-registry %s: %w", address, err)
		}
		r.insecure = append(r.insecure, host)
		transport.name(host)
	}
	for address, name := range c.Helpers {
		host, err := RegistryHost(address)
		program := helperPrefix + strings.TrimPrefix(name, helperPrefix)
		if err == nil {
			_, err = exec.LookPath(program)
		}
		if err != nil {
			return nil, warren.Invalidf("credential-helper", "--credential-helper %s=%s: %w", address, name, err)
		}
		r.helpers[host] = program
		transport.name(host)
	}
	for address, urls := range c.Mirrors {
		host, err := RegistryHost(address)
		if err != nil {
			return nil, warren.Invalidf("registry-mirror", "--registry-mirror %s: %w", address, err)
		}
		transport.name(host)
		for _, raw := range urls {
			u, err := url.Parse(raw)
			if err != nil || u.Host == "" || u.User != nil || u.Scheme != "https" && u.Scheme != "http" {
				return nil, warren.Invalidf("registry-mirror",
					"--registry-mirror %s: a mirror is a URL with no login, like https://mirror.example.com", address)
			}
			r.mirrors[host] = append(r.mirrors[host], u)
			transport.name(u.Host)
		}
	}
	return r, nil
}

// resolver returns a resolver for one caller, because it keeps the tokens that it is given.
func (r *registries) resolver(ctx context.Context, login *Credentials) remotes.Resolver {
	// A pull that others have joined outlasts its caller.
	ctx = context.WithoutCancel(ctx)
	known := map[string][]docker.RegistryHost{}
	return docker.NewResolver(docker.ResolverOptions{
		Headers: http.Header{"User-Agent": {"warren"}},
		// The fetcher gets the same hosts as the resolver, and so its tokens.
		Hosts: func(name string) (_ []docker.RegistryHost, err error) {
			if known[name] == nil {
				known[name], err = r.hosts(ctx, name, login)
			}
			return known[name], err
		},
	})
}

func (r *registries) hosts(ctx context.Context, name string, login *Credentials) ([]docker.RegistryHost, error) {
	var hosts []docker.RegistryHost
	add := func(client *http.Client, scheme, host, prefix string, options ...docker.AuthorizerOpt) {
		if !strings.HasSuffix(path.Clean(prefix), "/v2") && !strings.Contains(prefix, "/v2/") {
			prefix += "/v2"
		}
		hosts = append(hosts, docker.RegistryHost{
			Client: client, Scheme: scheme, Host: host, Path: path.Clean(prefix),
			Authorizer:   docker.NewDockerAuthorizer(append(options, docker.WithAuthClient(client))...),
			Capabilities: docker.HostCapabilityPull | docker.HostCapabilityResolve,
		})
	}
	client := r.client
	if login != nil && login.Admin {
		client = r.adminClient
	}
	for _, mirror := range r.mirrors[strings.ToLower(name)] {
		add(client, mirror.Scheme, mirror.Host, mirror.Path)
	}
	host, err := docker.DefaultHost(name)
	if err != nil {
		return nil, err
	}
	transport := client.Transport
	if docker.IsLocalhost(host) || slices.Contains(r.insecure, strings.ToLower(name)) {
		transport = docker.NewHTTPFallback(transport)
	}
	// A mirror that fails is not tried again, since its registry stands behind it.
	add(&http.Client{Transport: retrying{transport}}, "https", host, "", docker.WithAuthCreds(func(asker string) (string, string, error) {
		if asker != host {
			return "", "", nil
		}
		return r.loginTo(ctx, name, login)
	}))
	return hosts, nil
}

// loginTo returns what a pull has to log in to a registry with, which may be nothing.
func (r *registries) loginTo(ctx context.Context, name string, login *Credentials) (username, secret string, _ error) {
	if helper := r.helperFor(name, login); helper != "" {
		return askHelper(ctx, helper, name)
	}
	if login == nil || !strings.EqualFold(login.Host, name) {
		return "", "", nil
	}
	return login.Username, login.Password, nil
}

// stallConn is a connection that gives up on a silent peer.
type stallConn struct{ net.Conn }

func (c stallConn) Read(p []byte) (int, error) {
	_ = c.SetReadDeadline(time.Now().Add(stall))
	return c.Conn.Read(p)
}

func (c stallConn) Write(p []byte) (int, error) {
	_ = c.SetDeadline(time.Now().Add(stall))
	return c.Conn.Write(p)
}
