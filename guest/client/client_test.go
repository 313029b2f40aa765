package client_test

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// helloV1 is how version 1 opens, from a guest with every capability.
const helloV1 = "\x01\x00\x00\x00\x0a\x00\x01\x00\x00\x00\x00\x00\x00\x00\x07"

func frame(t wire.Type, payload string) string { return string(wire.Append(nil, t, []byte(payload))) }

func output(offset uint64, text string) string {
	return frame(6, string(binary.BigEndian.AppendUint64(nil, offset))+text)
}

// scripted is a guest that says one thing, whatever it hears.
func scripted(says string) (c *client.Client, heard <-chan string) {
	got := make(chan string, 1)
	return client.New(func(context.Context) (net.Conn, error) {
		host, guest := net.Pipe()
		go func() { _, _ = io.WriteString(guest, says) }()
		go func() {
			all, _ := io.ReadAll(guest)
			got <- string(all)
		}()
		return host, nil
	}), got
}

// Saved machines hold agents that expect exactly these bytes.
func TestTheHostSpeaksVersion1(t *testing.T) {
	const needsMachine = "\x01\x00\x00\x00\x0a\x00\x01\x00\x00\x00\x00\x00\x00\x00\x01"
	c, heard := scripted(helloV1 + frame(2, ""))
	testenv.Must(t, c.AfterRestore(t.Context(), wire.Identity{Entropy: []byte("abc"), Time: time.Unix(1, 0), Hostname: "h", MachineID: "m"}))
	testenv.Equal(t, "after-restore", <-heard, needsMachine+frame(35, `{"entropy":"YWJj","time":"1970-01-01T00:00:01Z","hostname":"h","machine_id":"m"}`))
	testenv.Must(t, c.Freeze(t.Context(), time.Second))
	testenv.Equal(t, "freeze", <-heard, needsMachine+frame(33, `{"thaw_after":1000000000}`))

	c, heard = scripted(helloV1 + frame(2, `{"id":"c","pid":9,"from_a_later_version":1}`) + output(0, "hi") + frame(8, `{"code":3}`))
	cmd, err := c.Exec(t.Context(), wire.Exec{ID: "c", Command: "x", Run: warren.RunConfig{User: "u"}, TTL: wire.Never})
	testenv.Must(t, err)
	for _, want := range []client.Event{{Kind: client.Stdout, Data: []byte("hi")}, {Kind: client.Exit, ExitCode: 3}} {
		got, err := cmd.Next()
		testenv.Must(t, err)
		testenv.Equal(t, "event", got, want)
	}
	testenv.Must(t, cmd.Close())
	testenv.Contains(t, <-heard, frame(38, `{"id":"c","command":"x","run":{"user":"u"},"ttl":-1}`))
}

func TestAGuestThatBreaksTheProtocolIsCutOff(t *testing.T) {
	started := helloV1 + frame(2, `{"id":"c"}`)
	for says, script := range map[string]string{
		"didn't open with a hello": frame(2, "{}"),
		"the limit is":             helloV1 + "\x02\xff\xff\xff\xff",
		"another command":          helloV1 + frame(2, `{"id":"other"}`),
		"out of order":             started + output(5, "a") + output(0, "a"),
		"isn't UTF-8":              started + output(0, "\xff"),
		"exit code 999":            started + frame(8, `{"code":999}`),
		"flood of pings":           started + strings.Repeat(frame(12, ""), 100000),
		"out of turn":              started + frame(11, "{}"),
	} {
		c, _ := scripted(script)
		cmd, err := c.Exec(t.Context(), wire.Exec{ID: "c"})
		for err == nil {
			_, err = cmd.Next()
		}
		testenv.Fails(t, err, warren.ErrUnavailable, says)
	}

	c, _ := scripted(helloV1 + strings.Repeat(frame(11, `{"path":"/a"}`), 3))
	_, err := c.Glob(t.Context(), wire.Glob{Limit: 2})
	testenv.Fails(t, err, warren.ErrUnavailable, "more matches")
	c, _ = scripted(helloV1 + frame(2, `{"path":"/a","etag":"\"a\r\nSet-Cookie: b\""}`))
	_, err = c.Open(t.Context(), "/a", warren.RunConfig{})
	testenv.Fails(t, err, warren.ErrUnavailable, "impossible file")
}

// Saved machines move between nodes while those are upgraded, so either end can be the newer.
func TestAGuestOfAnotherReleaseIsServedOrSaysWhyNot(t *testing.T) {
	c, _ := scripted(frame(1, "\x00\x02\xff\x00\x00\x00\x00\x00\x00\x0fand more") + frame(2, `{"new":1}`))
	hello, err := c.Hello(t.Context())
	testenv.Must(t, err)
	testenv.Equal(t, "a newer guest's version", hello.Version, 2)

	c, _ = scripted(helloV1 + frame(3, `{"code":"unsupported","message":"the agent is too old"}`))
	_, err = c.DialPort(t.Context(), 80)
	testenv.Equal(t, "an older guest's refusal", err, wire.Errorf(wire.CodeUnsupported, "the agent is too old"))
}
