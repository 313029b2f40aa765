package client_test

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// monologue is a guest that says one thing and hangs up.
type monologue struct {
	net.Conn
	says io.Reader
}

func (m monologue) Read(p []byte) (int, error)     { return m.says.Read(p) }
func (monologue) Write(p []byte) (int, error)      { return len(p), nil }
func (monologue) Close() error                     { return nil }
func (monologue) SetDeadline(time.Time) error      { return nil }
func (monologue) SetReadDeadline(time.Time) error  { return nil }
func (monologue) SetWriteDeadline(time.Time) error { return nil }

func FuzzGuest(f *testing.F) {
	for _, seed := range []string{
		frame(2, `{"id":"c"}`) + output(0, "hi") + frame(12, "") + output(9, "é") + frame(8, `{"code":3}`),
		frame(2, `{"path":"/a","size":5,"etag":"\"e\""}`) + frame(4, "hello") + frame(4, "llo"),
		frame(11, `{"path":"/a","line":1}`) + frame(2, `{"truncated":true}`),
		frame(2, "") + frame(4, "data") + frame(2, "") + frame(5, ""),
		frame(2, `{"running":-1,"idle_for":-1,"size":4}`),
		frame(3, `{"code":"?","message":"\u001b[2J\n"}`),
	} {
		f.Add(helloV1 + seed)
	}
	f.Fuzz(func(t *testing.T, says string) {
		c := client.New(func(context.Context) (net.Conn, error) { return monologue{says: strings.NewReader(says)}, nil })
		for _, call := range []func(*testing.T, *client.Client) error{runCommand, readFile, searchFiles, readPort, askActivity} {
			var err error
			testenv.Allocates(t, wire.MaxCall+64*len(says), func() { err = call(t, c) })
			if err == nil {
				continue
			}
			_, refused := errors.AsType[*wire.Error](err)
			if text := err.Error(); !refused && !errors.Is(err, warren.ErrUnavailable) || len(text) > 8<<10 || !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
				t.Errorf("the error %q has no class, or is unfit for a log", text)
			}
		}
	})
}

func runCommand(t *testing.T, c *client.Client) error {
	cmd, err := c.Exec(t.Context(), wire.Exec{ID: "c"})
	if err != nil {
		return err
	}
	defer cmd.Close()
	for ends := map[client.EventKind]int64{}; ; {
		e, err := cmd.Next()
		if err != nil {
			return err
		} else if e.Offset < ends[e.Kind] || len(e.Data) > wire.MaxOutput || !cmd.Raw && !utf8.Valid(e.Data) || e.ExitCode != int(uint8(e.ExitCode)) {
			t.Fatalf("got the event %+v", e)
		} else if e.Kind == client.Exit {
			return nil
		}
		ends[e.Kind] = e.Offset + int64(len(e.Data))
	}
}

func readFile(t *testing.T, c *client.Client) error {
	f, err := c.Open(t.Context(), "/a", warren.RunConfig{})
	if err != nil {
		return err
	}
	defer f.Close()
	for _, from := range []int64{0, f.Info.Size / 2} {
		_, _ = f.Seek(from, io.SeekStart)
		n, err := io.Copy(io.Discard, f)
		if err != nil {
			return err
		} else if from+n != f.Info.Size || strings.ContainsAny(f.Info.ETag, "\r\n") {
			t.Fatalf("read %d bytes from %d of %+v", n, from, f.Info)
		}
	}
	return nil
}

func searchFiles(t *testing.T, c *client.Client) error {
	globbed, globErr := c.Glob(t.Context(), wire.Glob{Limit: 2})
	grepped, err := c.Grep(t.Context(), wire.Grep{Limit: 2})
	if len(globbed.Matches) > 2 || len(grepped.Matches) > 2 {
		t.Fatalf("got %+v and %+v", globbed, grepped)
	}
	return cmp.Or(globErr, err)
}

func readPort(t *testing.T, c *client.Client) error {
	p, err := c.DialPort(t.Context(), 80)
	if err != nil {
		return err
	}
	defer p.Close()
	_, err = io.Copy(io.Discard, struct{ io.Reader }{p})
	p.Linger()
	return err
}

func askActivity(t *testing.T, c *client.Client) error {
	a, err := c.Activity(t.Context())
	if a.Running < 0 || a.IdleFor < 0 {
		t.Fatalf("got %+v", a)
	}
	return err
}
