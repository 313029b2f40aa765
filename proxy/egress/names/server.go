package names

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/time/rate"

	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

const (
	ttlSeconds = 300
	// maxQuery is what the extensions of DNS recommend for a datagram.
	maxQuery = 1232
	idleWait = 30 * time.Second
)

// Server answers one guest's queries.
type Server struct {
	*Table
	// pace bounds the processor time and the writes that a guest can cause.
	pace *rate.Limiter
}

// NewServer returns a server of the table in a file.
func NewServer(path string) Server { return Server{Open(path), rate.NewLimiter(5000, 5000)} }

// ServeUDP answers, from whichever address was asked, until conn is closed.
func (s Server) ServeUDP(ctx context.Context, conn *net.UDPConn) {
	query := make([]byte, maxQuery)
	for {
		n, session, err := dns.ReadFromSessionUDP(conn, query)
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if s.pace.Wait(ctx) != nil {
			return
		}
		reply := s.answer(ctx, query[:n])
		if err == nil && reply != nil {
			_, _ = dns.WriteToSessionUDP(conn, reply, session)
		}
	}
}

// ServeTCP answers until the guest is done.
func (s Server) ServeTCP(ctx context.Context, conn net.Conn) {
	framed := dns.Conn{Conn: conn}
	query := make([]byte, maxQuery)
	for conn.SetDeadline(time.Now().Add(idleWait)) == nil {
		n, err := framed.Read(query)
		if err != nil {
			return
		}
		if s.pace.Wait(ctx) != nil {
			return
		}
		reply := s.answer(ctx, query[:n])
		if reply == nil {
			return
		}
		if _, err := framed.Write(reply); err != nil {
			return
		}
	}
}

// answer returns the reply to a packet, or nil for what is not a query.
func (s Server) answer(ctx context.Context, packet []byte) []byte {
	var query, reply dns.Msg
	if query.Unpack(packet) != nil || query.Response {
		return nil
	}
	reply.SetReply(&query)
	reply.RecursionAvailable, reply.Compress = true, true
	if query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 || query.Question[0].Qclass != dns.ClassINET {
		reply.Rcode = dns.RcodeNotImplemented
	} else {
		reply.Answer, reply.Rcode = s.records(ctx, query.Question[0])
	}
	packed, _ := reply.Pack()
	return packed
}

func (s Server) records(ctx context.Context, q dns.Question) ([]dns.RR, int) {
	head := dns.RR_Header{Name: q.Name, Rrtype: q.Qtype, Class: dns.ClassINET, Ttl: ttlSeconds}
	name, ok := policy.Name(q.Name)
	if reversed, isReverse := strings.CutSuffix(name, ".in-addr.arpa"); isReverse {
		parts := strings.Split(reversed, ".")
		slices.Reverse(parts)
		addr, _ := netip.ParseAddr(strings.Join(parts, "."))
		name, ok = s.Name(addr)
		if ok && q.Qtype == dns.TypePTR {
			return []dns.RR{&dns.PTR{Hdr: head, Ptr: name + "."}}, dns.RcodeSuccess
		}
		return nil, dns.RcodeNameError
	}
	switch {
	case !ok:
		return nil, dns.RcodeNameError
	case q.Qtype != dns.TypeA:
		return nil, dns.RcodeSuccess
	case policy.Covers([]string{"localhost", "*.localhost"}, name):
		return []dns.RR{&dns.A{Hdr: head, A: net.IPv4(127, 0, 0, 1)}}, dns.RcodeSuccess
	}
	addr, fresh, err := s.Address(name)
	if fresh {
		// A new name is a write, which costs as much as many queries.
		err = s.pace.WaitN(ctx, 20)
	}
	if err != nil {
		return nil, dns.RcodeServerFailure
	}
	return []dns.RR{&dns.A{Hdr: head, A: addr.AsSlice()}}, dns.RcodeSuccess
}
