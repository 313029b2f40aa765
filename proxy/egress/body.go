package egress

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"golang.org/x/sync/semaphore"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

const (
	// maxComparedBody is how much of a body a retry must repeat, and maxShownBody how much a person sees.
	maxComparedBody = 1 << 20
	maxShownBody    = 2 << 10
	maxShownURL     = 4 << 10
)

var (
	errBodiesFull = policy.Refuse(limitRule, "the node holds as much of the sandbox's request bodies as it will, %d MiB", maxHeldBytes>>20)
	// This is no refusal, which a client might send again: the server has had the request.
	errAnswersFull = errors.New("it answered, and the node is already decoding as many of the sandbox's compressed answers as it will")
)

// heldBody accounts for what one request has in memory. It is safe for concurrent use.
type heldBody struct {
	ctx    context.Context
	budget *semaphore.Weighted
	// full is the error if the budget has no room in time.
	full error

	mu    sync.Mutex
	bytes int64
	// released says that the request is over. The copying of an upgraded connection can outlast it.
	released bool
}

// Reserve takes bytes from the budget, and waits a while for room.
func (h *heldBody) Reserve(bytes int64) error {
	if h.TryReserve(bytes) {
		return nil
	}
	ctx, cancel := context.WithTimeout(h.ctx, dialWait)
	defer cancel()
	if h.budget.Acquire(ctx, bytes) != nil || !h.keep(bytes) {
		return h.full
	}
	return nil
}

// TryReserve takes bytes from the budget if it has room now.
func (h *heldBody) TryReserve(bytes int64) bool {
	return h.budget.TryAcquire(bytes) && h.keep(bytes)
}

// keep counts bytes that were acquired, or gives them back if the request is over.
func (h *heldBody) keep(bytes int64) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.released {
		h.budget.Release(bytes)
		return false
	}
	h.bytes += bytes
	return true
}

// Free gives bytes back to the budget.
func (h *heldBody) Free(bytes int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.released {
		h.bytes -= bytes
		h.budget.Release(bytes)
	}
}

// Err is not nil once the request has ended.
func (h *heldBody) Err() error { return h.ctx.Err() }

func (h *heldBody) release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.released = true
	h.budget.Release(h.bytes)
}

// peek returns the start of a request's body, and whether that is all. The request keeps the whole.
func (h *heldBody) peek(r *http.Request, limit int64) (data []byte, whole bool, err error) {
	if r.Body == nil || r.ContentLength == 0 {
		return nil, true, nil
	}
	need := limit + 1
	if r.ContentLength > 0 {
		need = min(need, r.ContentLength)
	}
	if err := h.Reserve(need); err != nil {
		return nil, false, err
	}
	data, err = io.ReadAll(io.LimitReader(r.Body, need))
	h.Free(need - int64(len(data)))
	r.Body = readCloser{io.MultiReader(bytes.NewReader(data), r.Body), r.Body}
	return data[:min(int64(len(data)), limit)], int64(len(data)) <= limit, err
}

// describe is the [question] for a request.
func (x *exchange) describe() (_ warren.Approval, digest string, err error) {
	r := x.r
	address := x.scheme + "://" + r.Host + r.URL.RequestURI()
	if len(address) > maxShownURL || len(r.Method) > 32 {
		return warren.Approval{}, "", policy.Refuse("approval", "a URL of over %d KiB is too long to show for approval", maxShownURL>>10)
	}
	a := warren.Approval{Protocol: x.scheme, Method: r.Method, URL: strings.ToValidUTF8(address, "\ufffd"), BodyBytes: r.ContentLength}
	var body []byte
	// A gRPC client may send no more until it has an answer.
	if !isGRPC(r.Header) || r.ProtoMajor == 1 || r.ContentLength >= 0 {
		var whole bool
		body, whole, err = x.held.peek(r, maxComparedBody)
		if whole {
			a.BodyBytes = int64(len(body))
		}
	}
	a.Body = strings.ToValidUTF8(string(body[:min(len(body), maxShownBody)]), "\ufffd")
	sum := sha256.New()
	fmt.Fprintf(sum, "%s %q %q %q %d\n%s", x.target, r.Method, address, r.Header.Get("Upgrade"), a.BodyBytes, body)
	return a, fmt.Sprintf("%x", sum.Sum(nil)), err
}
