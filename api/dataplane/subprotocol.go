package dataplane

import (
	"net/http"
	"strings"
)

// A browser can set no header on a WebSocket but its list of subprotocols. So it offers one
// that holds its key, which keeps that out of the URL, and a plain one for the server to pick.
const (
	subprotocol    = "warren"
	keySubprotocol = subprotocol + ".key."
)

// OfferedKey returns the API key among a request's subprotocols, if there is one.
func OfferedKey(r *http.Request) string {
	for offer := range strings.SplitSeq(strings.Join(r.Header.Values("Sec-WebSocket-Protocol"), ","), ",") {
		if key, ok := strings.CutPrefix(strings.TrimSpace(offer), keySubprotocol); ok {
			return key
		}
	}
	return ""
}
