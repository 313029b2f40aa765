package testnet

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"testing"

	"github.com/miekg/dns"
	"github.com/vishvananda/netlink"

	"github.com/warren-sandbox/warren/internal/testenv"
)

// The addresses in a [World]. All but NodeIP are its servers'.
const (
	NodeIP     = "203.0.113.1"
	PublicIP   = "203.0.113.10"
	PublicIPv6 = "2001:db8::10"
	// Nodes are to be told to open OpenedIP, and not PrivateIP.
	PrivateIP = "10.99.0.10"
	OpenedIP  = "10.99.0.20"
)

// World is what a node takes for the internet: a second namespace at the end of a
// veth, with a web server on all its addresses, and a DNS server on the node's loopback.
type World struct {
	*CA
	Namespace
	// handlers and addresses are by name, and asked has the names that were looked up.
	handlers, addresses, asked sync.Map
}

// NewWorld makes a world, in a program that has called [Isolate]. It ends with the program.
func NewWorld() (*World, error) {
	w := &World{CA: NewCA()}
	var err error
	w.Namespace, err = newNamespace()
	if err != nil {
		return nil, err
	}
	veth := &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: "world"}, PeerName: "node", PeerNamespace: netlink.NsFd(w.file.Fd())}
	if err := netlink.LinkAdd(veth); err != nil {
		return nil, err
	}
	if err := address("world", NodeIP, "10.99.0.1"); err != nil {
		return nil, err
	}
	server := &http.Server{Handler: w, ErrorLog: log.New(io.Discard, "", 0)}
	err = w.Inside(func() error {
		plain, err := net.Listen("tcp4", ":80")
		if err != nil {
			return err
		}
		secure, err := net.Listen("tcp4", ":443")
		if err != nil {
			return err
		}
		if err := upLoopback(); err != nil {
			return err
		}
		if err := address("node", PublicIP, PrivateIP, OpenedIP); err != nil {
			return err
		}
		// A kernel may have no IPv6.
		_ = address("node", PublicIPv6)
		go server.Serve(plain)                                //nolint:errcheck // It lasts as long as the program.
		go server.Serve(tls.NewListener(secure, w.Serving())) //nolint:errcheck // So does this.
		return nil
	})
	if err != nil {
		return nil, err
	}
	resolver, err := net.ListenPacket("udp4", "127.0.0.1:53")
	if err != nil {
		return nil, err
	}
	go dns.ActivateAndServe(nil, resolver, w) //nolint:errcheck // And this.
	return w, nil
}

func address(name string, ips ...string) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	for _, ip := range ips {
		addr, err := netlink.ParseAddr(ip + "/24")
		if err != nil {
			return err
		}
		if err := netlink.AddrAdd(link, addr); err != nil {
			return err
		}
	}
	return netlink.LinkSetUp(link)
}

// Listen returns a free port on all the world's addresses, until the test ends.
func (w *World) Listen(t testing.TB) (listener net.Listener, port int) {
	t.Helper()
	testenv.Must(t, w.Inside(func() (err error) {
		listener, err = net.Listen("tcp", ":0")
		return err
	}))
	t.Cleanup(func() { _ = listener.Close() })
	return listener, listener.Addr().(*net.TCPAddr).Port
}

// Resolve answers DNS on another namespace's loopback too, until the test ends.
func (w *World) Resolve(t testing.TB, in Namespace) {
	t.Helper()
	var resolver net.PacketConn
	testenv.Must(t, in.Inside(func() (err error) {
		resolver, err = net.ListenPacket("udp4", "127.0.0.1:53")
		return err
	}))
	t.Cleanup(func() { _ = resolver.Close() })
	go dns.ActivateAndServe(nil, resolver, w) //nolint:errcheck // It ends with the test.
}

// Host gives a name, or a wildcard, the public address, and has handler answer for it over HTTP and HTTPS.
func (w *World) Host(name string, handler http.HandlerFunc) {
	w.handlers.Store(name, handler)
	w.Point(name, PublicIP)
}

// Point gives a name, or a wildcard, an address.
func (w *World) Point(name, ip string) { w.addresses.Store(name, net.ParseIP(ip)) }

// Asked reports whether a name has been looked up.
func (w *World) Asked(name string) bool {
	_, asked := w.asked.Load(name)
	return asked
}

// ServeHTTP goes by the Host alone, as a server with many tenants may.
func (w *World) ServeHTTP(rw http.ResponseWriter, r *http.Request) {
	name := (&url.URL{Host: r.Host}).Hostname()
	_, parent, _ := strings.Cut(name, ".")
	for _, key := range []string{name, "*." + parent} {
		if handler, ok := w.handlers.Load(key); ok {
			handler.(http.HandlerFunc)(rw, r)
			return
		}
	}
	_, _ = io.WriteString(rw, "the default site")
}

// ServeDNS knows only the names that it was given.
func (w *World) ServeDNS(rw dns.ResponseWriter, query *dns.Msg) {
	q := query.Question[0]
	reply := new(dns.Msg).SetReply(query)
	name := strings.TrimSuffix(q.Name, ".")
	w.asked.Store(name, true)
	reply.RecursionAvailable = true
	ip, known := w.addresses.Load(name)
	_, parent, _ := strings.Cut(name, ".")
	if !known {
		ip, known = w.addresses.Load("*." + parent)
	}
	if !known {
		reply.Rcode = dns.RcodeNameError
	} else if q.Qtype == dns.TypeA {
		reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: q.Name, Rrtype: dns.TypeA, Class: dns.ClassINET}, A: ip.(net.IP)}}
	}
	_ = rw.WriteMsg(reply)
}
