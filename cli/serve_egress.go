package cli

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net/netip"
	"net/url"
	"os"
	"strings"

	"github.com/spf13/pflag"
	"golang.org/x/net/http/httpproxy"

	"github.com/warren-sandbox/warren/control/audit"
	"github.com/warren-sandbox/warren/control/outbound"
	"github.com/warren-sandbox/warren/images"
	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/node/network"
	"github.com/warren-sandbox/warren/proxy/egress"
)

// maxCABytes bounds each set of certificates, since both go in one call to a guest.
const maxCABytes = 768 << 10

// egressFlags are the settings of what sandboxes can reach.
type egressFlags struct {
	policy         outbound.Config
	opened, cas    []string
	registries     []string
	proxy, noProxy string
}

func (f *egressFlags) add(flags *pflag.FlagSet) {
	f.policy.RuleOfTwo = outbound.Warn
	f.policy.EventBytes = 256 << 20
	flags.BoolVar(&f.policy.NoEgress, "no-egress", false, "let no sandbox connect to anything")
	flags.StringSliceVar(&f.opened, "egress-allow-private", nil,
		"let sandboxes reach this `CIDR` range, even if it is private or the node's (repeatable)")
	flags.StringArrayVar(&f.registries, "private-registry", nil,
		"let members pull from this `HOST[:PORT]`, even if its address is private (repeatable)")
	flags.StringArrayVar(&f.cas, "egress-ca", nil, "have the node and its guests trust the CAs in this PEM `file` (repeatable)")
	flags.StringVar(&f.proxy, "egress-proxy", "",
		"send sandboxes' traffic through the HTTP proxy at this `URL`, or none (default: $HTTPS_PROXY and $HTTP_PROXY)")
	flags.StringVar(&f.noProxy, "egress-no-proxy", "", "the `hosts` that bypass it, with commas between (default: $NO_PROXY)")
	flags.IntVar(&f.policy.Egress.MaxConnections, "egress-max-connections", 512, "the connections that one sandbox may have open")
	flags.Var((*bytesize.Size)(&f.policy.Egress.Rate), "egress-rate",
		"what each sandbox may send in a second, and also receive (default: no limit)")
	flags.Var(&f.policy.RuleOfTwo, "rule-of-two",
		"off, warn or enforce, for sandboxes with sensitive data, open access and no person in the loop")
	flags.StringVar(&f.policy.Webhook, "approval-webhook", "", "post each request for approval to this `URL`")
	flags.Var((*bytesize.Size)(&f.policy.EventBytes), "events-size", "the bound on the audit log")
}

func isWebURL(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Hostname() != "" && (u.Scheme == "http" || u.Scheme == "https")
}

// check also completes the egress policy's settings from the flags that need parsing.
func (f *egressFlags) check() error {
	cfg := &f.policy.Egress
	switch {
	case cfg.MaxConnections < 1:
		return errors.New("--egress-max-connections must be at least 1; --no-egress allows none")
	case f.policy.EventBytes < audit.MinBytes:
		return fmt.Errorf("--events-size must be at least %s", bytesize.Size(audit.MinBytes))
	case f.policy.Webhook != "" && !isWebURL(f.policy.Webhook):
		return errors.New("--approval-webhook must be a URL like https://example.com/approvals")
	}
	cfg.Addresses.Own = network.IsOwn
	for _, text := range f.opened {
		prefix, err := parseOpenedRange(text)
		if err != nil {
			return err
		}
		cfg.Addresses.Opened = append(cfg.Addresses.Opened, prefix)
	}
	if err := f.readCAs(); err != nil {
		return err
	}
	return f.findProxy()
}

// parseOpenedRange reads a value of --egress-allow-private: a range, or one address.
func parseOpenedRange(text string) (netip.Prefix, error) {
	if addr, err := netip.ParseAddr(strings.TrimSpace(text)); err == nil {
		return addr.Prefix(addr.BitLen())
	}
	prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
	if err != nil {
		return prefix, fmt.Errorf("--egress-allow-private %q must be an address, or a range like 10.1.0.0/16", text)
	}
	if prefix != prefix.Masked() {
		return prefix, fmt.Errorf("--egress-allow-private %s has bits past its length; write %s for the range, or %s for one address",
			text, prefix.Masked(), prefix.Addr())
	}
	return prefix, nil
}

// pullReach holds pulls to the addresses that sandboxes may reach. It follows check.
func (f *egressFlags) pullReach() images.Reach {
	return images.Reach{Guard: egress.New(egress.Config{Addresses: f.policy.Egress.Addresses}), Private: f.registries}
}

func (f *egressFlags) findProxy() error {
	settings := httpproxy.FromEnvironment()
	if f.proxy == "none" {
		return nil
	}
	if f.proxy != "" {
		settings.HTTPProxy = f.proxy
		settings.HTTPSProxy = f.proxy
	}
	settings.NoProxy = cmp.Or(f.noProxy, settings.NoProxy)
	for _, proxy := range []string{settings.HTTPProxy, settings.HTTPSProxy} {
		// No message quotes it, since it may have a password.
		if proxy == "" || isWebURL(proxy) || !strings.Contains(proxy, "://") && isWebURL("http://"+proxy) {
			continue
		}
		if f.proxy != "" {
			return errors.New("--egress-proxy must be a URL like http://proxy.example.com:3128, or none")
		}
		return errors.New("$HTTPS_PROXY or $HTTP_PROXY is not a URL like http://proxy.example.com:3128; " +
			"correct it, or set --egress-proxy to such a URL or to none")
	}
	if settings.HTTPProxy != "" || settings.HTTPSProxy != "" {
		f.policy.Egress.Upstream = settings.ProxyFunc()
	}
	return nil
}

func (f *egressFlags) readCAs() error {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	for _, path := range f.cas {
		text, err := readCertificates(path)
		if err != nil {
			return fmt.Errorf("--egress-ca: %w", err)
		}
		f.policy.ExtraCAs += text
		if len(f.policy.ExtraCAs) > maxCABytes {
			return fmt.Errorf("--egress-ca takes up to %d KiB of certificates", maxCABytes>>10)
		}
	}
	roots.AppendCertsFromPEM([]byte(f.policy.ExtraCAs))
	f.policy.Egress.Roots = roots
	for _, path := range []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem"} {
		if text, err := readCertificates(path); err == nil && len(text) <= maxCABytes {
			f.policy.PublicRoots = text
			break
		}
	}
	return nil
}

// readCertificates returns only those of a file, so that a key beside them never reaches a guest.
func readCertificates(path string) (string, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	var text []byte
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil && block.Type == "CERTIFICATE" {
			text = append(text, pem.EncodeToMemory(&pem.Block{Type: block.Type, Bytes: block.Bytes})...)
		}
	}
	if len(text) == 0 {
		return "", fmt.Errorf("%s has no certificate in PEM form", path)
	}
	return string(text), nil
}
