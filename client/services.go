package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/warren-sandbox/warren"
)

// ServiceSpec describes a service URL.
type ServiceSpec struct {
	Port int `json:"port"`
	// ExpiresIn is up to a day. Zero means ten minutes.
	ExpiresIn time.Duration `json:"-"`
	// PreserveHost shows the server each request's own Host, in place of localhost.
	PreserveHost bool `json:"preserve_host,omitempty"`
}

// CreateServiceURL returns a way to a server in a sandbox that needs no API key.
func (c *Client) CreateServiceURL(ctx context.Context, sandbox string, spec ServiceSpec) (warren.ServiceURL, error) {
	return callItem[warren.ServiceURL](ctx, c, http.MethodPost, boxes, sandbox, "/service-url", struct {
		ServiceSpec
		Seconds int64 `json:"expires_in_seconds,omitempty"`
	}{spec, lifetime(spec.ExpiresIn)})
}

// Services lists a sandbox's ports whose service URLs are still good.
func (c *Client) Services(ctx context.Context, sandbox string) ([]warren.Service, error) {
	path, err := itemPath(boxes, sandbox)
	if err != nil {
		return nil, err
	}
	return list[warren.Service](ctx, c, path+"/service-urls", url.Values{})
}

// RevokeServiceURLs ends every service URL of one port, and its open connections.
func (c *Client) RevokeServiceURLs(ctx context.Context, sandbox string, port int) error {
	_, err := callItem[none](ctx, c, http.MethodDelete, boxes, sandbox, "/service-urls?port="+strconv.Itoa(port), nil)
	return err
}

// RevokeAllURLs ends all of a sandbox's service URLs and download links.
func (c *Client) RevokeAllURLs(ctx context.Context, sandbox string) error {
	_, err := callItem[none](ctx, c, http.MethodDelete, boxes, sandbox, "/service-urls", nil)
	return err
}

// lifetime keeps a time that has just passed from becoming zero, which means none was given.
func lifetime(d time.Duration) int64 {
	if d < 0 {
		return -1
	}
	return seconds(d)
}

// DownloadSpec describes a download link.
type DownloadSpec struct {
	// Path is absolute. The link gives whatever is there when it is followed.
	Path string `json:"path"`
	// ExpiresIn is zero for a link that lasts until it is revoked.
	ExpiresIn   time.Duration `json:"-"`
	ContentType string        `json:"content_type,omitempty"`
	// Inline has a browser show the file, and not save it.
	Inline bool `json:"-"`
}

// CreateDownloadURL returns a link to a file in a sandbox that needs no API key.
func (c *Client) CreateDownloadURL(ctx context.Context, sandbox string, spec DownloadSpec) (warren.DownloadURL, error) {
	body := struct {
		DownloadSpec
		Seconds     int64  `json:"expires_in_seconds,omitempty"`
		Disposition string `json:"content_disposition,omitempty"`
	}{DownloadSpec: spec, Seconds: lifetime(spec.ExpiresIn)}
	if spec.Inline {
		body.Disposition = "inline"
	}
	return callItem[warren.DownloadURL](ctx, c, http.MethodPost, boxes, sandbox, "/download-url", body)
}
