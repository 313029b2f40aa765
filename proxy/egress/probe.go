package egress

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// serverKind is what a server speaks inside TLS. It comes from the server alone,
// since a guest can leave HTTP out of its hello and speak it all the same.
type serverKind int

const (
	unknownServer serverKind = iota
	webServer
	// otherServer is one, such as a database, that has no other site to be reached through it.
	otherServer
)

const (
	// probeRequest has no Host, so a web server's front end refuses it at once, and no application sees it.
	probeRequest = "OPTIONS * HTTP/1.1\r\n\r\n"
	probeWait    = 5 * time.Second
	kindLife     = 10 * time.Minute
	maxKinds     = 256
)

// knownKinds is what one guest's probes have found. It is safe for concurrent use.
type knownKinds struct {
	mu    sync.Mutex
	kinds map[string]knownKind
}

type knownKind struct {
	kind  serverKind
	until time.Time
}

func (k *knownKinds) get(key string) (serverKind, bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	known := k.kinds[key]
	return known.kind, time.Now().Before(known.until)
}

func (k *knownKinds) put(key string, kind serverKind) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.kinds == nil || len(k.kinds) >= maxKinds {
		k.kinds = map[string]knownKind{}
	}
	k.kinds[key] = knownKind{kind, time.Now().Add(kindLife)}
}

// serverKind finds out what the server would speak after the guest's hello.
func (c *connection) serverKind(o opening) (serverKind, error) {
	if slices.ContainsFunc(o.alpn, namesSites) {
		return webServer, nil
	}
	key := fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%s %q %q", c.target, o.serverName, o.alpn)))
	if kind, ok := c.kinds.get(key); ok {
		return kind, nil
	}
	waiting, stop := c.whileWaiting(o)
	defer stop()
	kind, err := c.probe(waiting, o)
	if err != nil {
		return unknownServer, plain(err)
	}
	c.kinds.put(key, kind)
	return kind, nil
}

// probe sends the server a request on a connection of the node's own, and goes by the answer.
func (c *connection) probe(ctx context.Context, o opening) (serverKind, error) {
	conn, protocol, err := c.probeHandshake(ctx, o.serverName, o.alpn)
	if err != nil {
		return unknownServer, err
	}
	answer, timedOut := askOptions(conn)
	switch {
	case len(answer) > 0 && beginsHTTP(answer):
		return webServer, nil
	case len(answer) > 0, protocol != "":
		return otherServer, nil
	case timedOut, c.target.Port == portHTTPS:
		return unknownServer, nil
	}
	// Many databases hang up with no answer. So may a web server under load, but that still agrees to HTTP.
	conn, protocol, err = c.probeHandshake(ctx, o.serverName, httpProtocols)
	if err != nil && strings.Contains(err.Error(), "tls: no application protocol") {
		return otherServer, nil
	}
	if err != nil {
		return unknownServer, err
	}
	_ = conn.Close()
	if protocol == "" {
		return otherServer, nil
	}
	return unknownServer, nil
}

// probeHandshake returns the protocol that the server chose. It succeeds even if the server
// then refuses a client with no certificate. Nothing secret is sent, so it takes any server.
func (c *connection) probeHandshake(ctx context.Context, serverName string, offer []string) (_ *tls.Conn, protocol string, _ error) {
	raw, err := c.upstream(ctx, true)
	if err != nil {
		return nil, "", err
	}
	answered := false
	config := &tls.Config{ServerName: serverName, NextProtos: offer, InsecureSkipVerify: true, MinVersion: tls.VersionTLS10}
	config.VerifyConnection = func(state tls.ConnectionState) error {
		answered = true
		protocol = state.NegotiatedProtocol
		return nil
	}
	for _, suite := range slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites()) {
		config.CipherSuites = append(config.CipherSuites, suite.ID)
	}
	ctx, cancel := context.WithTimeout(ctx, dialWait)
	defer cancel()
	conn := tls.Client(raw, config)
	err = conn.HandshakeContext(ctx)
	// A handshake that the guest's leaving cut short must not count as the server's hanging up.
	if err != nil && (!answered || ctx.Err() != nil) {
		_ = raw.Close()
		return nil, "", err
	}
	return conn, protocol, nil
}

// askOptions returns the start of the answer to probeRequest, and closes the connection.
func askOptions(conn *tls.Conn) (answer []byte, timedOut bool) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(probeWait))
	// A server that greets and hangs up fails the write, and is still heard.
	_, _ = io.WriteString(conn, probeRequest)
	// This ends the wait of one that expects more.
	finish := time.AfterFunc(silenceWait, func() { _ = conn.CloseWrite() })
	defer finish.Stop()
	answer = make([]byte, settingsHeaderBytes)
	n, err := io.ReadFull(conn, answer)
	return answer[:n], errors.Is(err, os.ErrDeadlineExceeded)
}

// beginsHTTP reports whether an answer is, or if it was cut short may be, a web server's.
func beginsHTTP(answer []byte) bool {
	const version = "HTTP/"
	start := bytes.ToUpper(answer[:min(len(answer), len(version))])
	return strings.HasPrefix(version, string(start)) || answer[0] == '<' || isSettings(answer)
}
