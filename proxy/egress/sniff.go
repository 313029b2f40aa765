package egress

import (
	"bytes"
	"crypto/tls"
	"errors"
	"net"
	"regexp"
	"slices"
)

// The protocols that are told apart, by the names that approvals give them.
const (
	protocolTCP   = "tcp"
	protocolTLS   = "tls"
	protocolHTTP  = "http"
	protocolHTTPS = "https"
)

const (
	portDNS   = 53
	portHTTP  = 80
	portHTTPS = 443
	// maxOpening bounds a TLS hello, and the head of a request.
	maxOpening = 128 << 10
)

var (
	requestStart = regexp.MustCompile(`^[A-Z-]{3,20} (/|\* |https?://)`)
	requestLine  = regexp.MustCompile(`^[A-Z-]{3,20} \S+ HTTP/\d\.\d\r?\n`)
)

// opening is what a guest's first bytes show.
type opening struct {
	protocol string
	// These come from a TLS hello.
	serverName string
	alpn       []string
}

// speaksHTTP reports whether HTTP is, or may be, what the connection carries.
func (o opening) speaksHTTP() bool {
	return o.protocol == protocolHTTP || o.protocol == protocolTLS && (len(o.alpn) == 0 || slices.ContainsFunc(o.alpn, func(p string) bool {
		return p == "h2" || p == "http/1.1" || p == "http/1.0"
	}))
}

// sniff reads ahead as far as it takes to tell. It never waits for more of what could
// be a whole message of another protocol.
func sniff(s *stream, port uint16) (opening, error) {
	const alert, handshake = 21, 22
	if len(s.ahead) == 0 {
		return opening{protocol: protocolTCP}, nil
	}
	first := s.ahead[0]
	if first == handshake && (len(s.ahead) == 1 || s.ahead[1] == 3) || first == alert && port == portHTTPS {
		// Elsewhere, a binary protocol can begin like a hello by chance.
		if port == portHTTPS || len(s.ahead) < 6 || s.ahead[5] == 1 {
			return readHello(s)
		}
	}
	for requestStart.Match(s.ahead) && !bytes.Contains(s.ahead, []byte("\n")) && len(s.ahead) < maxOpening {
		if err := s.more(); err != nil {
			return opening{}, err
		}
	}
	if port == portHTTP || requestLine.Match(s.ahead) {
		return opening{protocol: protocolHTTP}, nil
	}
	return opening{protocol: protocolTCP}, nil
}

var errHello = errors.New("the guest's TLS hello is malformed")

// readHello has the TLS library parse the hello, in however many pieces, and answers nothing.
func readHello(s *stream) (o opening, err error) {
	_ = tls.Server(&rereader{Conn: s, s: s}, &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		o = opening{protocol: protocolTLS, serverName: hello.ServerName, alpn: hello.SupportedProtos}
		return nil, errHello
	}}).Handshake()
	if o.protocol == "" {
		err = errHello
	}
	return o, err
}

// rereader reads a stream and leaves all of it to be read again.
type rereader struct {
	net.Conn
	s      *stream
	offset int
}

func (r *rereader) Read(p []byte) (int, error) {
	if r.offset == len(r.s.ahead) && (r.offset >= maxOpening || r.s.more() != nil) {
		return 0, errHello
	}
	n := copy(p, r.s.ahead[r.offset:])
	r.offset += n
	return n, nil
}

func (*rereader) Write(p []byte) (int, error) { return len(p), nil }

// firstLine watches what was taken for another protocol, in case it turns out to be
// a request that was sent slowly or oddly, whose Host would go unchecked.
type firstLine struct {
	begun, over bool
	// tail has the line's last bytes, less its trailing space.
	tail []byte
}

var httpVersion = regexp.MustCompile(`(?i)\sHTTP/[\d.]+$`)

// isRequest takes the next bytes, and reports whether they end a request line.
func (l *firstLine) isRequest(p []byte) bool {
	for _, b := range p {
		blank := b == ' ' || b >= '\t' && b <= '\r'
		switch {
		case l.over:
			return false
		case b == '\n' && l.begun:
			l.over = true
			return httpVersion.Match(bytes.TrimSpace(l.tail))
		case !blank && b < ' ':
			// No server takes this for HTTP.
			l.over = true
		case !blank:
			l.begun, l.tail = true, append(l.tail[max(len(l.tail)-32, 0):], b)
		case l.begun && l.tail[len(l.tail)-1] != ' ':
			l.tail = append(l.tail, ' ')
		}
	}
	return false
}
