package control

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/vault"
	"github.com/warren-sandbox/warren/proxy/egress/credential"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

const (
	maxSecrets     = 1000
	maxSecretHosts = 64
)

var secretName = regexp.MustCompile(`^` + credential.SecretName + `$`)

// Secrets stores the values that the egress proxy adds to requests, and that no sandbox sees.
type Secrets struct {
	catalog *catalog.Catalog
	vault   *vault.Vault

	auditor *auditor
}

// NewSecret is what a secret is stored with.
type NewSecret struct {
	Name, Value string
	// Hosts are those that it may be sent to.
	Hosts []string
	// KeepHosts lets Hosts be empty. A secret then keeps those that it had, and a new one may be sent to any.
	KeepHosts bool
	// Labels replace the secret's, unless they are nil.
	Labels map[string]string
}

// Put stores a secret of the caller's, or replaces it. Sandboxes use the new value from their next request.
func (ss *Secrets) Put(ctx context.Context, caller Caller, n NewSecret) (_ warren.Secret, err error) {
	name, value, hosts := n.Name, n.Value, n.Hosts
	old, missing := ss.catalog.Secret(caller.User, name)
	s := warren.Secret{Name: name, CreatedBy: caller.User, Labels: old.Labels}
	if missing == nil && ss.catalog.Version() >= catalog.E2BSince {
		s.Updates = old.Updates + 1
	}
	if n.KeepHosts && len(hosts) == 0 {
		s.Hosts = old.Hosts
		if missing != nil {
			s.Hosts = []string{"*"}
		}
	}
	if n.Labels != nil {
		s.Labels, err = layLabels(nil, n.Labels)
	}
	switch {
	case err != nil:
		return s, err
	case !secretName.MatchString(name):
		return s, warren.Invalidf("name", "a secret's name has 1 to 128 letters, digits and _ . -, like GITHUB_TOKEN")
	case strings.TrimSpace(value) == "" || len(value) > credential.MaxValueBytes:
		return s, warren.Invalidf("value", "value is empty, or over %d KiB", credential.MaxValueBytes>>10)
	case len(hosts)+len(s.Hosts) == 0 || len(hosts) > maxSecretHosts:
		return s, warren.Invalidf("hosts",
			"hosts must list the 1 to %d that the secret may be sent to, like api.example.com or *.example.com", maxSecretHosts)
	case missing != nil && len(ss.catalog.Secrets(caller.User)) >= maxSecrets:
		return s, warren.Errorf(warren.ErrConflict, "you already have %d secrets; delete some", maxSecrets)
	}
	for _, text := range hosts {
		host, err := policy.CredentialHost(text)
		if err != nil {
			return s, warren.Invalidf("hosts", "hosts has %.100q: %w", text, err)
		}
		if !slices.Contains(s.Hosts, host) {
			s.Hosts = append(s.Hosts, host)
		}
	}
	if err := ss.vault.PutSecret(ctx, s, value); err != nil {
		return s, err
	}
	ss.auditor.record(caller, warren.Event{
		Type:    "secret.set",
		User:    caller.User,
		Secrets: []string{name},
		Message: "for " + strings.Join(s.Hosts, ", "),
	})
	return ss.Get(caller, name)
}

// Get describes one of the caller's secrets.
func (ss *Secrets) Get(caller Caller, name string) (warren.Secret, error) {
	s, err := ss.catalog.Secret(caller.User, name)
	if err != nil {
		return warren.Secret{}, warren.Errorf(warren.ErrNotFound, "you have no secret %.140q", name)
	}
	return s.Secret, nil
}

// List describes the caller's secrets.
func (ss *Secrets) List(caller Caller) (list []warren.Secret) {
	for _, s := range ss.catalog.Secrets(caller.User) {
		list = append(list, s.Secret)
	}
	return list
}

// Delete removes a secret. Requests that need it then fail.
func (ss *Secrets) Delete(ctx context.Context, caller Caller, name string) error {
	if _, err := ss.Get(caller, name); err != nil {
		return err
	}
	if err := ss.catalog.DeleteSecret(ctx, caller.User, name); err != nil {
		return err
	}
	ss.auditor.record(caller, warren.Event{Type: "secret.deleted", User: caller.User, Secrets: []string{name}})
	return nil
}

// PublicKeys returns those that the node's callbacks and webhooks can be checked with.
func (ss *Secrets) PublicKeys() ([]map[string]string, error) { return ss.vault.PublicKeys() }
