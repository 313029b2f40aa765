package credential

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"github.com/warren-sandbox/warren"
)

const (
	// SignatureHeader carries what [Config.Sign] returns.
	SignatureHeader = "X-LangSmith-Signature-JWT"
	maxShownBody    = 1 << 20
	maxAnswer       = 64 << 10
)

// ordinary has the headers whose values are no secret, and turn up in answers.
var ordinary = []string{"Accept", "Accept-Language", "Content-Type", "User-Agent"}

func (f fetched) setOn(h http.Header, done *Injection) {
	for name, value := range f.headers {
		h.Set(name, value)
		if !slices.Contains(ordinary, http.CanonicalHeaderKey(name)) {
			done.Sent = append(done.Sent, value)
		}
	}
}

func (in *Injector) callBack(r Request, index int, done *Injection) (err error) {
	callback := in.cfg.Callbacks[index]
	question := map[string]any{"host": r.Target.Host, "port": r.Target.Port, "identity": map[string]string{
		"tenant_id": in.cfg.User, "organization_id": in.cfg.User, "ls_user_id": in.cfg.User, "sandbox_id": in.cfg.SandboxID,
	}}
	ask := func(ctx context.Context) (fetched, error) { return in.ask(ctx, callback, question) }
	var f fetched
	if callback.FullRequest {
		question["request"], err = describe(r)
		if err != nil {
			return err
		}
		ctx, cancel := context.WithTimeout(r.Context(), fetchWait)
		defer cancel()
		f, err = ask(ctx)
	} else {
		f, err = in.cached(r.Context(), fmt.Sprint("callback ", index, " ", r.Target), ask)
	}
	f.setOn(r.Header, done)
	return err
}

func describe(r Request) (_ map[string]any, err error) {
	body, whole := []byte{}, false
	// A gRPC client may send no more until it has an answer.
	if r.ProtoMajor == 1 || !strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc") {
		body, whole, err = r.Peek(maxShownBody)
	}
	return map[string]any{
		"method": r.Method, "url": r.URL.Scheme + "://" + r.Host + r.URL.RequestURI(), "scheme": r.URL.Scheme, "host": r.Target.Host,
		"path": r.URL.EscapedPath(), "query": r.URL.RawQuery, "headers": r.Header,
		"body_base64": append([]byte{}, body...), "body_truncated": !whole,
	}, err
}

// ask calls a callback. A guest may read its errors, so none has the URL, which can hold a token, or the answer.
func (in *Injector) ask(ctx context.Context, callback warren.ProxyCallback, question any) (fetched, error) {
	body, err := json.Marshal(question)
	if err != nil {
		return fetched{}, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, callback.URL, bytes.NewReader(body))
	if err != nil {
		return fetched{}, errors.New("its URL is malformed")
	}
	rule := warren.ProxyRule{Headers: callback.RequestHeaders}
	if err := in.setHeaders(req.Header, rule, callbackHost(callback), &Injection{}); err != nil {
		return fetched{}, err
	}
	signature, err := in.cfg.Sign(callback.URL, body)
	if err != nil {
		return fetched{}, err
	}
	req.Header.Set(SignatureHeader, signature)
	req.Header.Set("Content-Type", "application/json")
	resp, err := in.cfg.Client.Do(req)
	if failed, ok := errors.AsType[*url.Error](err); ok {
		// Flattened, a refusal of the callback's address doesn't pass for one of the guest's request.
		return fetched{}, errors.New("it can't be reached: " + failed.Err.Error())
	}
	if err != nil {
		return fetched{}, err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		return fetched{}, fmt.Errorf("it answered %d", resp.StatusCode)
	}
	var answer struct {
		Headers map[string]string `json:"headers"`
	}
	data, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswer))
	if err != nil || json.Unmarshal(data, &answer) != nil || answer.Headers == nil {
		return fetched{}, fmt.Errorf(`its answer is not JSON like {"headers": {"name": "value"}}, of up to %d KiB`, maxAnswer>>10)
	}
	for name, value := range answer.Headers {
		if !settable(name) || !httpguts.ValidHeaderFieldValue(value) {
			return fetched{}, errors.New("its answer has a header that can't be set")
		}
	}
	return fetched{answer.Headers, time.Now().Add(time.Duration(callback.TTLSeconds) * time.Second)}, nil
}
