package client

import (
	"context"
	"net/http"
	"net/url"

	"github.com/warren-sandbox/warren"
)

const registries = prefix + "/registries"

// RegistrySpec is a login to an image registry.
type RegistrySpec struct {
	Name string `json:"name,omitempty"`
	// URL is the registry's host, with or without a scheme. The login goes to no other.
	URL      string `json:"url,omitempty"`
	Username string `json:"username,omitempty"`
	Password string `json:"password,omitempty"`
}

// CreateRegistry stores a login for the caller's pulls.
func (c *Client) CreateRegistry(ctx context.Context, spec RegistrySpec) (warren.Registry, error) {
	return call[warren.Registry](ctx, c, http.MethodPost, registries, spec)
}

// Registry returns the registry of that name.
func (c *Client) Registry(ctx context.Context, name string) (warren.Registry, error) {
	return callItem[warren.Registry](ctx, c, http.MethodGet, registries, name, "", nil)
}

// Registries lists the caller's registries.
func (c *Client) Registries(ctx context.Context) ([]warren.Registry, error) {
	return list[warren.Registry](ctx, c, registries, url.Values{"page_size": {"100"}})
}

// UpdateRegistry replaces the fields that are set in spec.
func (c *Client) UpdateRegistry(ctx context.Context, name string, spec RegistrySpec) (warren.Registry, error) {
	return callItem[warren.Registry](ctx, c, http.MethodPatch, registries, name, "", spec)
}

// DeleteRegistry forgets a login.
func (c *Client) DeleteRegistry(ctx context.Context, name string) error {
	_, err := callItem[none](ctx, c, http.MethodDelete, registries, name, "", nil)
	return err
}
