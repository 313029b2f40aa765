package egress

import (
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

// conceal masks an answer. One that is compressed all the same is passed on plain,
// unless it is a stored object, whose checksum is of its compressed bytes.
func conceal(resp *http.Response, secrets mask.Secrets, stored bool, budget mask.Budget) error {
	secrets.Header(resp.Header)
	secrets.Header(resp.Trailer)
	if conn, upgraded := resp.Body.(io.ReadWriteCloser); upgraded && resp.StatusCode == http.StatusSwitchingProtocols {
		masked := secrets.Stream(conn)
		if strings.EqualFold(resp.Header.Get("Upgrade"), "websocket") {
			masked = secrets.WebSocket(conn)
		}
		resp.Status, resp.Body = "", upgradedBody{masked, conn}
		return nil
	}
	if resp.Body == http.NoBody || resp.Request.Method == http.MethodHead || resp.StatusCode == http.StatusNotModified {
		return nil
	}
	codings := mask.Codings(resp.Header["Content-Encoding"])
	if stored && resp.StatusCode/100 == 2 {
		codings = nil
	}
	body, err := mask.Decode(resp.Body, codings, budget)
	if err != nil {
		return err
	}
	grpc, packing := isGRPC(resp.Header), resp.Header.Get("Grpc-Encoding")
	if len(codings) > 0 {
		resp.Header.Del("Content-Encoding")
	}
	if len(codings) > 0 || grpc && packing != "" {
		resp.Header.Del("Content-Length")
		resp.ContentLength = -1
	}
	if grpc {
		body = secrets.GRPC(body, packing, budget)
	} else {
		body = secrets.Stream(body)
	}
	resp.Body = readCloser{body, trailed{resp, resp.Body, secrets}}
	return nil
}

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

// trailed masks an answer's trailers, which are all there once its body is closed.
type trailed struct {
	resp    *http.Response
	body    io.Closer
	secrets mask.Secrets
}

func (t trailed) Close() error {
	err := t.body.Close()
	t.secrets.Header(t.resp.Trailer)
	return err
}
