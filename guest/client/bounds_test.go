package client_test

import (
	"context"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// inTurn is a guest that says each script to one connection, and the last to all the rest.
func inTurn(scripts ...string) (c *client.Client, calls *atomic.Int32) {
	calls = new(atomic.Int32)
	return client.New(func(context.Context) (net.Conn, error) {
		script := scripts[min(int(calls.Add(1)), len(scripts))-1]
		host, guest := net.Pipe()
		go func() {
			if _, after, ok := strings.Cut(script, "wait"); ok {
				// An upload's answer must follow its bytes.
				in := wire.NewReader(guest)
				for t, err := in.Next(); err == nil && t != wire.TypeEnd; t, err = in.Next() {
					_, _ = io.Copy(io.Discard, in)
				}
				script = after
			}
			go func() { _, _ = io.Copy(io.Discard, guest) }()
			_, _ = io.WriteString(guest, script)
		}()
		return host, nil
	}), calls
}

func TestAttachmentsAreBoundedAndGiveTheirPlacesBack(t *testing.T) {
	c, _ := inTurn(helloV1 + frame(2, `{"id":"c"}`))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var err error
	for attached := 0; err == nil && attached < 1023; attached++ {
		_, err = c.Attach(ctx, wire.Attach{ID: "c"})
	}
	testenv.Fails(t, err, nil, "360 clients are already attached")
	cancel()
	testenv.Eventually(t, "there is room again", func() bool {
		_, err := c.Attach(t.Context(), wire.Attach{ID: "c"})
		return err == nil
	})
}

func TestManyRequestsShareOneCheckOfTheirGuest(t *testing.T) {
	c, calls := inTurn(helloV1 + frame(2, ""))
	for range 200 {
		testenv.Must(t, c.WithEndings(func() *client.Ending { return nil }).Alive(t.Context()))
	}
	if calls.Load() > 10 {
		t.Errorf("the guest was called %d times", calls.Load())
	}
}

func TestAnAgentThatDoesNotSyncUploadsIsMadeToRunSync(t *testing.T) {
	sync := helloV1 + frame(2, `{"id":"c"}`) + frame(8, `{"code":0}`)
	for reply, want := range map[string]int32{`{"size":1}`: 2, `{"size":1,"synced":true}`: 1} {
		c, calls := inTurn("wait"+helloV1+frame(2, reply), sync)
		_, err := c.Upload(t.Context(), "/a", 0, warren.RunConfig{}, strings.NewReader("x"))
		testenv.Must(t, err)
		testenv.Equal(t, "calls after "+reply, calls.Load(), want)
	}
}
