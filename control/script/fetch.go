package script

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/http/httpguts"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/outbound"
	"github.com/warren-sandbox/warren/proxy/egress"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

//go:embed fetch.js
var fetchSetup string

const fetchDeclaration = `/** Like the web's, with the whole answer read at once. Each redirect is a call of its own. */
declare function fetch(url: string, init?: {
  method?: string;
  headers?: Record<string, string>;
  body?: string | Uint8Array;
  redirect?: "follow" | "manual" | "error";
  timeout_seconds?: number;
}): Promise<{
  ok: boolean;
  status: number;
  statusText: string;
  url: string;
  headers: { get(name: string): string | null };
  text(): Promise<string>;
  json(): Promise<any>;
  bytes(): Promise<Uint8Array>;
}>;
`

var fetchTool = warren.Tool{
	Name: "fetch", Description: "Sends one HTTP request, and follows no redirect. The global fetch is easier.",
	InputSchema: []byte(`{"type": "object", "required": ["url"], "additionalProperties": false, "properties": {
		"url": {"type": "string"}, "method": {"type": "string"}, "headers": {"type": "object", "additionalProperties": {"type": "string"}},
		"body": {"type": "string"}, "body_base64": {"type": "string"}, "timeout_seconds": {"type": "number"}}}`),
	OutputSchema: []byte(`{"type": "object", "required": ["status", "headers"], "properties": {
		"status": {"type": "integer"}, "status_text": {"type": "string"}, ` +
		`"headers": {"type": "object", "additionalProperties": {"type": "string"}},
		"body": {"type": "string"}, "body_base64": {"type": "string"}, "location": {"type": "string"}}}`),
}

type fetchArgs struct {
	Method         string            `json:"method"`
	URL            string            `json:"url"`
	Body           string            `json:"body,omitempty"`
	Binary         []byte            `json:"body_base64,omitempty"`
	Headers        map[string]string `json:"headers,omitempty"`
	TimeoutSeconds float64           `json:"timeout_seconds,omitempty"`
}

type fetchAnswer struct {
	Status     int               `json:"status"`
	StatusText string            `json:"status_text"`
	Headers    map[string]string `json:"headers"`
	// One of these is set, by whether the body is text in UTF-8.
	Body   *string `json:"body,omitempty"`
	Binary []byte  `json:"body_base64,omitempty"`
	// Location is that header as a whole URL.
	Location string `json:"location,omitempty"`
}

// ownHeaders are the node's to set.
var ownHeaders = []string{
	"Host", "Connection", "Upgrade", "Content-Length", "Transfer-Encoding", "Trailer", "Te", "Expect", "Accept-Encoding",
}

const (
	maxURLBytes    = 4 << 10
	maxHeaderBytes = 32 << 10
)

var errTooLarge = errors.New("its answer is over the output limit")

// escapeQuery encodes what a browser would, and what would otherwise be sent as it is.
func escapeQuery(query string) string {
	var out strings.Builder
	for _, c := range []byte(query) {
		if c <= ' ' || c > '~' || strings.IndexByte(`"<>`, c) >= 0 {
			fmt.Fprintf(&out, "%%%02X", c)
		} else {
			out.WriteByte(c)
		}
	}
	return out.String()
}

func (a *fetchArgs) request() (*http.Request, policy.Target, error) {
	a.Method = strings.ToUpper(cmp.Or(a.Method, http.MethodGet))
	a.URL, _, _ = strings.Cut(a.URL, "#")
	if a.Body != "" && len(a.Binary) > 0 {
		return nil, policy.Target{}, badArguments("give body or body_base64, not both")
	} else if len(a.Method) > 32 || !httpguts.ValidHeaderFieldName(a.Method) {
		return nil, policy.Target{}, badArguments("%.40q is not a method", a.Method)
	}
	r, err := http.NewRequest(a.Method, a.URL, bytes.NewReader(append([]byte(a.Body), a.Binary...)))
	var target policy.Target
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	} else if err == nil {
		target, err = egress.TargetOf(r.URL)
	}
	if err != nil {
		return nil, target, badArguments("%.200q can't be fetched: %.200v", a.URL, err)
	}
	r.URL.RawQuery = escapeQuery(r.URL.RawQuery)
	r.Header.Set("User-Agent", "warren")
	size := 0
	for name, value := range a.Headers {
		size += len(name) + len(value)
		if size > maxHeaderBytes {
			return nil, target, badArguments("the headers may take %d KiB", maxHeaderBytes>>10)
		} else if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return nil, target, badArguments("the header %.80q has a character that HTTP doesn't allow", name)
		} else if !slices.Contains(ownHeaders, http.CanonicalHeaderKey(name)) {
			r.Header.Set(name, value)
		}
	}
	return r, target, nil
}

func prepareFetch(call warren.ToolCall, i catalog.Interpreter, httpClient *outbound.HTTPClient, holding *Holding) (action, error) {
	var args fetchArgs
	if err := unmarshal(call.Args, &args); err != nil {
		return action{}, err
	}
	timeout, timeoutErr := timeoutOf(args.TimeoutSeconds)
	r, target, err := args.request()
	if err := cmp.Or(err, timeoutErr); err != nil {
		return action{}, err
	}
	refusal, ask := httpClient.Judge(target)
	a := action{args: args, about: warren.Approval{Host: target.Host, Port: int(target.Port), Protocol: r.URL.Scheme, Method: r.Method}}
	// Nobody is asked about what will be refused.
	a.needsApproval = ask || refusal == nil && i.Capabilities.Fetch.NeedsApproval
	a.about.URL = r.URL.Scheme + "://" + r.Host + r.URL.RequestURI()
	if len(a.about.URL) > maxURLBytes {
		return a, badArguments("a URL may take %d KiB", maxURLBytes>>10)
	}
	a.do = func(ctx context.Context, approved bool) (any, error) {
		late := fmt.Errorf("its timeout of %s passed, perhaps after the server had the request", timeout)
		ctx, cancel := context.WithTimeoutCause(ctx, timeout, late)
		defer cancel()
		defer holding.Release()
		answer, err := httpClient.Fetch(r.WithContext(ctx), approved, func(more int) error {
			if holding.bytes+more > i.Limits.OutputBytes {
				return fmt.Errorf("%w of %d bytes", errTooLarge, i.Limits.OutputBytes)
			} else if !holding.Take(more) {
				return errCrowded
			}
			return nil
		})
		if err != nil && !strings.Contains(err.Error(), target.Host) {
			err = fmt.Errorf("%s: %w", target, err)
		}
		return answerOf(r, answer), err
	}
	return a, nil
}

func answerOf(r *http.Request, got egress.Answer) fetchAnswer {
	answer := fetchAnswer{Status: got.Status, StatusText: http.StatusText(got.Status), Headers: map[string]string{}, Binary: got.Body}
	for name, values := range got.Header {
		if len(values) > 0 {
			answer.Headers[strings.ToLower(name)] = strings.Join(values, ", ")
		}
	}
	if utf8.Valid(got.Body) && Weight(got.Body) <= 2*len(got.Body) {
		answer.Body, answer.Binary = new(string(got.Body)), nil
	}
	if next, err := r.URL.Parse(got.Header.Get("Location")); err == nil && got.Header.Get("Location") != "" {
		answer.Location = next.String()
	}
	return answer
}
