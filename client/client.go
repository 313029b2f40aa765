// Package client is the Go client of Warren's API: sandboxes, the commands and
// files in them, snapshots, volumes, blueprints, interpreters, secrets, approvals,
// audit events, registry logins, keys, quotas and nodes.
//
// A sandbox is given by its name or ID, and a snapshot by its ID or
// name[:tag]. A refusal by the server is a [warren.Error] that holds the
// server's message and one of the root package's classes, so test it with
// [errors.Is]. Calls have no deadline but their context's.
//
// Structs in this package gain fields over time, with zero values that keep
// the earlier behaviour. Name the fields in their literals.
package client

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"unicode"

	"github.com/warren-sandbox/warren"
)

const (
	// prefix is where the routes of sandboxes, snapshots and registries begin.
	prefix = "/api/v2/sandboxes"
	// maxReply bounds a JSON reply.
	maxReply = 64 << 20
)

// Config says which server to call, and as whom.
type Config struct {
	// Endpoint is the URL of a node, such as "http://127.0.0.1:7700".
	Endpoint string
	APIKey   string
	// HTTPClient sends the requests. Nil means [http.DefaultClient]. Redirects
	// are never followed, because they would carry the key to another server.
	HTTPClient *http.Client
}

// Client calls one Warren server. It is safe for concurrent use. It waits out the
// server's limit on requests for up to 30 s, unless it is sending a stream.
type Client struct {
	endpoint string
	key      string
	http     *http.Client
	// idempotencyKey is set in a copy that makes one call.
	idempotencyKey string
	// offset is set in a copy that downloads the end of a file.
	offset int64
}

// New checks cfg and returns a client. It makes no request.
func New(cfg Config) (*Client, error) {
	u, err := url.Parse(cfg.Endpoint)
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Host == "" || strings.ContainsAny(cfg.Endpoint, "?#") {
		return nil, warren.Invalidf("endpoint", "endpoint %q is not a URL like http://HOST:PORT", cfg.Endpoint)
	}
	if cfg.APIKey == "" {
		return nil, warren.Invalidf("api_key", "the API key is empty")
	}
	if strings.ContainsFunc(cfg.APIKey, func(r rune) bool { return r <= ' ' || r >= unicode.MaxASCII }) {
		return nil, warren.Invalidf("api_key", "the API key holds a space or a character that no key has; copy it again")
	}
	if cfg.HTTPClient == nil {
		cfg.HTTPClient = http.DefaultClient
	}
	hc := *cfg.HTTPClient
	hc.Transport = retryTransport{cmp.Or(hc.Transport, http.DefaultTransport)}
	hc.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{endpoint: strings.TrimRight(cfg.Endpoint, "/"), key: cfg.APIKey, http: &hc}, nil
}

// Version returns the server's version.
func (c *Client) Version(ctx context.Context) (string, error) {
	reply, err := call[struct {
		Version string `json:"version"`
	}](ctx, c, http.MethodGet, "/v1/version", nil)
	return reply.Version, err
}

// send makes one request. The caller closes the body of the reply, which is a success.
func (c *Client) send(ctx context.Context, method, path, contentType string, body io.Reader) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.endpoint+path, body)
	if err != nil {
		return nil, err
	}
	req.Header.Set("X-Api-Key", c.key)
	if c.idempotencyKey != "" {
		req.Header.Set("Idempotency-Key", c.idempotencyKey)
	}
	if c.offset > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", c.offset))
	}
	if contentType != "" {
		req.Header.Set("Content-Type", contentType)
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return nil, c.transportError(ctx, err, c.repeatable(method))
	}
	if resp.StatusCode/100 != 2 {
		defer resp.Body.Close()
		return nil, c.refusal(resp)
	}
	return resp, nil
}

func (c *Client) repeatable(method string) bool {
	return method == http.MethodGet || c.idempotencyKey != ""
}

// none stands for a reply whose body is of no interest.
type none struct{}

// call sends in, unless it is nil, as JSON and decodes the reply.
func call[T any](ctx context.Context, c *Client, method, path string, in any) (out T, err error) {
	if in == nil {
		return exchange[T](ctx, c, method, path, "", nil)
	}
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	return exchange[T](ctx, c, method, path, "application/json", bytes.NewReader(body))
}

// exchange sends a body of any kind and decodes the reply.
func exchange[T any](ctx context.Context, c *Client, method, path, contentType string, body io.Reader) (out T, err error) {
	resp, err := c.send(ctx, method, path, contentType, body)
	if err != nil {
		return out, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxReply))
	if err != nil {
		return out, c.transportError(ctx, err, c.repeatable(method))
	}
	if _, ignored := any(out).(none); ignored {
		return out, nil
	}
	if err := json.Unmarshal(data, &out); err != nil {
		return out, fmt.Errorf("the reply from %s is not Warren's; check the endpoint: %w", c.endpoint, err)
	}
	return out, nil
}

// callItem is [call] for the route of one item in a collection, or a route below it.
func callItem[T any](ctx context.Context, c *Client, method, collection, ref, below string, in any) (out T, err error) {
	path, err := itemPath(collection, ref)
	if err != nil {
		return out, err
	}
	return call[T](ctx, c, method, path+below, in)
}

// itemPath refuses the references that would address the collection or its parent.
func itemPath(collection, ref string) (string, error) {
	if ref == "" || ref == "." || ref == ".." {
		return "", warren.Errorf(warren.ErrInvalid, "%q is not a name or an ID", ref)
	}
	return collection + "/" + url.PathEscape(ref), nil
}
