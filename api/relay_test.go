package api

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// relayHeader is what nodes of every release send each other.
const relayHeader = "X-Warren-Relay"

// toOwner carries relayed requests to a server on loopback.
type toOwner struct{ *httptest.Server }

func (o toOwner) RoundTrip(r *http.Request) (*http.Response, error) {
	r.URL.Host = o.Listener.Addr().String()
	return o.Client().Transport.RoundTrip(r)
}

func TestARelayThatIsCutOffInvitesARetryOnlyOfARead(t *testing.T) {
	for method, status := range map[string]int{"GET": 503, "POST": 500} {
		ctx, cutOff := context.WithCancelCause(t.Context())
		owner := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			testenv.Equal(t, "what the owner sees", []string{r.Host, r.URL.RawQuery, r.Header.Get(relayHeader)}, []string{"api.example.com", "a=b;c", "true 1"})
			cutOff(warren.Errorf(warren.ErrUnavailable, "the node is shutting down"))
			<-r.Context().Done()
		}))
		s := &server{Config: Config{Relay: toOwner{owner}, Log: slog.New(slog.DiscardHandler)}}
		r := httptest.NewRequestWithContext(ctx, method, "https://api.example.com/execute?a=b;c", nil)
		r.Header.Set(relayHeader, "false -9")
		testenv.Equal(t, method, reply.Describe(newRelay(s.Config, nil).ToNode(httptest.NewRecorder(), r, "owner")).Status, status)
		owner.Close()
	}
}
