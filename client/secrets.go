package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/warren-sandbox/warren"
)

const secrets = "/v1/secrets"

// SecretSpec is a secret to store.
type SecretSpec struct {
	Name  string `json:"-"`
	Value string `json:"value"`
	// Hosts has the hosts and *.domains that it may be sent to. It can't be empty.
	Hosts []string `json:"hosts"`
}

// PutSecret stores a secret, or replaces it. Sandboxes use the new value from their next request.
func (c *Client) PutSecret(ctx context.Context, spec SecretSpec) (warren.Secret, error) {
	return callItem[warren.Secret](ctx, c, http.MethodPut, secrets, spec.Name, "", spec)
}

// Secret describes one of the caller's secrets.
func (c *Client) Secret(ctx context.Context, name string) (warren.Secret, error) {
	return callItem[warren.Secret](ctx, c, http.MethodGet, secrets, name, "", nil)
}

// Secrets describes the caller's secrets.
func (c *Client) Secrets(ctx context.Context) ([]warren.Secret, error) {
	return list[warren.Secret](ctx, c, secrets, url.Values{})
}

// DeleteSecret removes a secret. Requests that need it then fail.
func (c *Client) DeleteSecret(ctx context.Context, name string) error {
	_, err := callItem[none](ctx, c, http.MethodDelete, secrets, name, "", nil)
	return err
}
