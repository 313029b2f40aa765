package client

import (
	"io"
	"net/http"
	"strconv"
	"time"
)

// maxRateWait bounds all the waits of one request.
const maxRateWait = 30 * time.Second

// retryTransport repeats a request that the node has refused for its rate, and so has done nothing with.
type retryTransport struct{ http.RoundTripper }

func (t retryTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	left := maxRateWait
	for {
		resp, err := t.RoundTripper.RoundTrip(req)
		if err != nil || resp.StatusCode != http.StatusTooManyRequests || req.Body != nil && req.Body != http.NoBody && req.GetBody == nil {
			return resp, err
		}
		// A quota's refusal names no time.
		seconds, _ := strconv.ParseUint(resp.Header.Get("Retry-After"), 10, 16)
		wait := time.Duration(seconds) * time.Second
		left -= wait
		if wait == 0 || left < 0 {
			return resp, nil
		}
		_, _ = io.CopyN(io.Discard, resp.Body, 4<<10)
		_ = resp.Body.Close()
		select {
		case <-time.After(wait):
		case <-req.Context().Done():
			return nil, req.Context().Err()
		}
		req = req.Clone(req.Context())
		if req.GetBody != nil {
			if req.Body, err = req.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}
