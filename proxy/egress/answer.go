package egress

import (
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren/proxy/egress/mask"
)

func isGRPC(h http.Header) bool {
	kind := h.Get("Content-Type")
	return kind == "application/grpc" || strings.HasPrefix(kind, "application/grpc+") || strings.HasPrefix(kind, "application/grpc;")
}

// askPlain asks for an answer that can be masked as it stands, and so keeps its length and its checksums.
// It leaves alone a header that the guest has signed.
func askPlain(h http.Header, signed []string) {
	if !slices.Contains(signed, "Accept-Encoding") {
		h.Set("Accept-Encoding", "identity")
	}
	for _, name := range []string{"Sec-Websocket-Extensions", "Grpc-Accept-Encoding", "Connect-Accept-Encoding", "Available-Dictionary"} {
		h.Del(name)
	}
}

// maskAnswer masks an answer. On error it closes it.
func (x *exchange) maskAnswer(resp *http.Response) (*http.Response, error) {
	secrets := x.w.secrets
	secrets.Header(resp.Header)
	secrets.Header(resp.Trailer)
	if conn, upgraded := resp.Body.(io.ReadWriteCloser); upgraded && resp.StatusCode == http.StatusSwitchingProtocols {
		masked := secrets.Stream(conn)
		if strings.EqualFold(resp.Header.Get("Upgrade"), "websocket") {
			masked = secrets.WebSocket(conn, &x.decoding)
		}
		resp.Status = ""
		resp.Body = upgradedBody{masked, conn}
		return resp, nil
	}
	if resp.Body == http.NoBody || resp.Request.Method == http.MethodHead || resp.StatusCode == http.StatusNotModified {
		return resp, nil
	}
	masked, err := x.maskBody(resp)
	if err != nil {
		_ = resp.Body.Close()
		return nil, err
	}
	resp.Body = &answerBody{ReadCloser: masked, x: x, resp: resp}
	return resp, nil
}

// maskBody returns an answer's body, masked, and makes its head agree. A coding that was only for the way is undone.
func (x *exchange) maskBody(resp *http.Response) (io.ReadCloser, error) {
	codings := mask.Codings(resp.Header["Content-Encoding"])
	kept := ""
	if len(codings) == 1 && x.isStored(resp, codings[0]) {
		kept = codings[0]
		codings = nil
	}
	decoded, err := mask.Decode(resp.Body, codings, &x.decoding)
	if err != nil {
		return nil, err
	}
	if len(codings) > 0 {
		resp.Header.Del("Content-Encoding")
		forgetLength(resp)
	}
	if isGRPC(resp.Header) && isGRPC(x.r.Header) && x.r.Method == http.MethodPost {
		return readCloser{x.maskGRPC(resp, decoded), resp.Body}, nil
	}

	body := maskedBody{x.w.secrets.Body(decoded, kept, &x.decoding), resp.Body}
	if resp.ContentLength < 0 && (kept == "" || mask.IsGzip(kept)) {
		return body, nil
	}
	rewritten, err := body.Settle()
	if err != nil {
		body.Body.Close()
		return nil, err
	}
	if rewritten {
		describeRewritten(resp, kept)
	}
	return body, nil
}

func (x *exchange) maskGRPC(resp *http.Response, body io.Reader) io.Reader {
	packing := resp.Header.Get("Grpc-Encoding")
	masked := x.w.secrets.GRPC(body, packing, &x.decoding)
	if resp.ContentLength >= 0 {
		// It may be any document that the guest had labelled so, with a secret across what pass for messages.
		masked = x.w.secrets.Stream(masked)
	}
	if packing != "" {
		forgetLength(resp)
	}
	return masked
}

// isStored reports whether an answer's coding is part of a file, whose checksum is of its compressed bytes.
func (x *exchange) isStored(resp *http.Response, coding string) bool {
	if resp.StatusCode/100 != 2 {
		return false
	}
	if x.injection.Stored || resp.Header.Get("X-Amz-Request-Id") != "" || resp.StatusCode == http.StatusPartialContent {
		return true
	}
	// Some servers label a .tar.gz so. A guest that didn't ask for the coding will save what it gets.
	accepted := strings.Contains(strings.ToLower(x.r.Header.Get("Accept-Encoding")), "gzip")
	return mask.IsGzip(coding) && !accepted && validator(resp.Header) != ""
}

func describeRewritten(resp *http.Response, coding string) {
	forgetLength(resp)
	forgetChecksums(resp.Header)
	resp.Header.Del("X-Goog-Hash")
	if mask.Decodes(coding) && !mask.IsGzip(coding) {
		resp.Header.Del("Content-Encoding")
	}
}

func forgetLength(resp *http.Response) {
	resp.Header.Del("Content-Length")
	resp.ContentLength = -1
}

// forgetChecksums drops those that are of the body as the server sent it.
func forgetChecksums(h http.Header) {
	for name := range h {
		if name == "Content-Md5" || name == "Content-Digest" || strings.HasPrefix(name, "X-Amz-Checksum-") {
			delete(h, name)
		}
	}
}

// answerBody is a masked body on its way to the guest.
type answerBody struct {
	io.ReadCloser
	x     *exchange
	resp  *http.Response
	ended bool
}

func (c *answerBody) Read(p []byte) (int, error) {
	n, err := c.ReadCloser.Read(p)
	c.ended = err == io.EOF
	if errors.Is(err, mask.ErrCompressedSecret) {
		// The guest sees only that the answer is cut short.
		c.x.report(err, c.x.event())
	}
	return n, err
}

// Close masks the trailers, which are all there by now. Those of a body
// that has not ended are not passed on, and a read may still be writing them.
func (c *answerBody) Close() error {
	err := c.ReadCloser.Close()
	if c.ended {
		c.x.w.secrets.Header(c.resp.Trailer)
	}
	return err
}

// maskedBody is a [mask.Body] that also closes the body under it.
type maskedBody struct {
	*mask.Body
	under io.Closer
}

func (m maskedBody) Close() error {
	m.Body.Close()
	return m.under.Close()
}

// upgradedBody is a connection that has left HTTP, whose reads are masked.
type upgradedBody struct {
	io.Reader
	io.WriteCloser
}

func (u upgradedBody) CloseWrite() error {
	if conn, ok := u.WriteCloser.(interface{ CloseWrite() error }); ok {
		return conn.CloseWrite()
	}
	return u.Close()
}
