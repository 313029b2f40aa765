package inprocess

import (
	"log/slog"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/coder/websocket"

	"github.com/warren-sandbox/warren/internal/testenv"
)

// The bubble also fails the test if a goroutine is left.
func TestHangingUpEndsEveryHandlerAndWaitsForIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ended := make(chan string, 2)
		c, hangUp := Connect(t.Context(), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch r.URL.Path {
			case "/quick":
				return
			case "/socket":
				if conn, err := websocket.Accept(w, r, nil); err == nil {
					_, _, _ = conn.Read(t.Context())
					_ = conn.CloseNow()
				}
			default:
				<-r.Context().Done()
			}
			time.Sleep(time.Second)
			ended <- r.URL.Path
		}), slog.New(slog.DiscardHandler))
		get := func(path string) error {
			resp, err := c.Get("http://node.invalid" + path)
			if err != nil {
				return err
			}
			return resp.Body.Close()
		}
		conn, _, err := websocket.Dial(t.Context(), "http://node.invalid/socket", &websocket.DialOptions{HTTPClient: c}) //nolint:bodyclose // Dial owns the body.
		testenv.Must(t, err)
		defer conn.CloseNow() //nolint:errcheck // The other end has closed.
		slow := make(chan error)
		go func() { slow <- get("/slow") }()
		synctest.Wait()
		testenv.Must(t, get("/quick"))

		hangUp()
		testenv.Equal(t, "handlers that ended", len(ended), 2)
		testenv.Fails(t, <-slow, nil)
		testenv.Fails(t, get("/quick"), nil, "closed")
	})
}
