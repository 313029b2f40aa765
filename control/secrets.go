package control

import (
	"context"
	"regexp"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/proxy/egress/credential"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

const (
	maxSecrets     = 1000
	maxSecretHosts = 64
)

var secretName = regexp.MustCompile(`^` + credential.SecretName + `$`)

// PutSecret stores a secret of the caller's, or replaces it. Sandboxes use the new value from their next request.
func (c *Control) PutSecret(ctx context.Context, caller Caller, name, value string, hosts []string) (warren.Secret, error) {
	s := warren.Secret{Name: name, CreatedBy: caller.User}
	_, missing := c.catalog.Secret(caller.User, name)
	switch {
	case !secretName.MatchString(name):
		return s, warren.Invalidf("name", "a secret's name has 1 to 128 letters, digits and _ . -, like GITHUB_TOKEN")
	case strings.TrimSpace(value) == "" || len(value) > credential.MaxValueBytes:
		return s, warren.Invalidf("value", "value is empty, or over %d KiB", credential.MaxValueBytes>>10)
	case len(hosts) == 0 || len(hosts) > maxSecretHosts:
		return s, warren.Invalidf("hosts", "hosts must list the 1 to %d that the secret may be sent to, like api.example.com or *.example.com", maxSecretHosts)
	case missing != nil && len(c.catalog.Secrets(caller.User)) >= maxSecrets:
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
	if err := c.gate.Vault.PutSecret(ctx, s, value); err != nil {
		return s, err
	}
	c.record(caller, warren.Event{Type: "secret.set", User: caller.User, Secrets: []string{name}, Message: "for " + strings.Join(s.Hosts, ", ")})
	return c.Secret(caller, name)
}

// Secret describes one of the caller's secrets.
func (c *Control) Secret(caller Caller, name string) (warren.Secret, error) {
	s, err := c.catalog.Secret(caller.User, name)
	if err != nil {
		return warren.Secret{}, warren.Errorf(warren.ErrNotFound, "you have no secret %.140q", name)
	}
	return s.Secret, nil
}

// Secrets describes the caller's secrets.
func (c *Control) Secrets(caller Caller) (list []warren.Secret) {
	for _, s := range c.catalog.Secrets(caller.User) {
		list = append(list, s.Secret)
	}
	return list
}

// DeleteSecret removes a secret. Requests that need it then fail.
func (c *Control) DeleteSecret(ctx context.Context, caller Caller, name string) error {
	if _, err := c.Secret(caller, name); err != nil {
		return err
	}
	if err := c.catalog.DeleteSecret(ctx, caller.User, name); err != nil {
		return err
	}
	c.record(caller, warren.Event{Type: "secret.deleted", User: caller.User, Secrets: []string{name}})
	return nil
}
