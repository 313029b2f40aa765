package peer

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func identity(t *testing.T, name string, ca Authority) Identity {
	id, dir := NewIdentity(name), t.TempDir()
	id.Authority = ca
	testenv.Must(t, id.Save(dir))
	id, err := LoadIdentity(dir)
	testenv.Must(t, err)
	return id
}

// start runs a node on loopback that says who called it.
func start(t *testing.T, id Identity, roster Roster) *Network {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	if roster.Members[id.Name].Key == "" {
		roster.Members[id.Name] = Member{Key: id.Key(), Address: l.Addr().String()}
	}
	n := NewNetwork(roster, new(net.Dialer).DialContext)
	n.Start(id, l)
	t.Cleanup(n.Close)
	for _, p := range []Protocol{Calls, Joining} {
		server := Server(Handler(func(ctx context.Context, refuse bool) (string, error) {
			if refuse {
				return "", warren.Invalidf("field", "as asked")
			}
			return string(p) + " " + Caller(ctx), nil
		}))
		go server.Serve(n.Listener(p)) //nolint:errcheck // It ends with the network.
	}
	return n
}

func TestOnlyAKeyOnTheRosterWithACertificateFromTheCAGetsIn(t *testing.T) {
	ca, err := NewAuthority("c", 0)
	later, laterErr := NewAuthority("c", 1)
	testenv.Must(t, errors.Join(err, laterErr))
	roster := Roster{Index: 1, Members: map[string]Member{}}
	member := identity(t, "b", ca)
	a, b := start(t, identity(t, "a", ca), roster), start(t, member, roster)
	call := func(from *Network, refuse bool) (string, error) {
		return Call[string](t.Context(), from.Transport(Calls), "a", "any", refuse)
	}
	said, err := call(b, false)
	testenv.Equal(t, "a member's call", []any{said, err}, []any{"warren-calls/1 b", nil})
	_, err = call(b, true)
	testenv.Fails(t, err, warren.ErrInvalid, "as asked")

	// A node that has the CA's key can sign any name.
	_, err = call(start(t, identity(t, "b", ca), roster), false)
	testenv.Fails(t, err, warren.ErrUnavailable, "doesn't know this node")
	member.Authority = later
	_, err = call(start(t, member, roster), false)
	testenv.Fails(t, err, warren.ErrUnavailable, "not from this cluster's CA")

	said, err = Call[string](t.Context(), JoinTransport(ca.Pin(), new(net.Dialer).DialContext), roster.Members["a"].Address, "any", false)
	testenv.Equal(t, "one with no certificate reaches only the door", []any{said, err}, []any{"warren-join/1 ", nil})
	_, err = Call[string](t.Context(), JoinTransport(later.Pin(), new(net.Dialer).DialContext), roster.Members["a"].Address, "any", false)
	testenv.Fails(t, err, nil, "not from this cluster's CA")
	bare, err := dialTLS(t.Context(), new(net.Dialer).DialContext, roster.Members["a"].Address, Calls, ca.Pin(), nil)
	testenv.Must(t, err)
	answer, _ := io.ReadAll(bare)
	testenv.Equal(t, "all that it is told elsewhere", answer, []byte{unknown})

	testenv.Must(t, a.Listener(Relay).Close())
	_, err = b.Dial(t.Context(), "a", Relay)
	testenv.Fails(t, err, warren.ErrUnavailable, "shutting down")

	open, err := b.Dial(t.Context(), "a", Calls)
	testenv.Must(t, err)
	a.Learn(Roster{Index: 2, Members: map[string]Member{"b": {Key: member.Key(), Removed: true}}})
	testenv.Equal(t, "an older roster is taken", a.Learn(roster), false)
	_, err = call(b, false)
	testenv.Fails(t, err, ErrRemoved)
	testenv.Must(t, open.SetReadDeadline(time.Now().Add(20*time.Second)))
	if _, err := open.Read(make([]byte, 1)); err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("its open connection gives %v", err)
	}
}

func TestCertificatesRenewThemselves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ca, err := NewAuthority("c", 0)
		testenv.Must(t, err)
		n := &Network{id: identity(t, "a", ca)}
		check := func(c *tls.Certificate) error {
			chain, err := x509.ParseCertificates(slices.Concat(c.Certificate...))
			testenv.Must(t, err)
			_, _, err = verify(chain, ca.Pin())
			return err
		}
		first, _ := n.ownCertificate()
		for _, days := range []time.Duration{0, 9, 9, 9, 9, 400} {
			time.Sleep(days * 24 * time.Hour)
			now, err := n.ownCertificate()
			testenv.Must(t, errors.Join(err, check(now)))
		}
		testenv.Fails(t, check(first), nil, "expired")
	})
}
