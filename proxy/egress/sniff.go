package egress

import (
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"net"
	"regexp"
	"slices"
	"time"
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
	// settingsHeaderBytes is the size of what a server of HTTP/2 begins with.
	settingsHeaderBytes = 9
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
	// ssh and oldHello tell apart what else is taken for plain TCP.
	ssh, oldHello bool
	// server is what is known of the one that a TLS hello is for.
	server serverKind
}

// speaksHTTP reports whether HTTP is, or may be, what the connection carries.
func (o opening) speaksHTTP() bool {
	return o.protocol == protocolHTTP || o.protocol == protocolTLS && (len(o.alpn) == 0 || slices.ContainsFunc(o.alpn, isHTTP))
}

// sniffInTime is sniff for a guest that may never finish.
func sniffInTime(s *stream, port uint16) (opening, error) {
	_ = s.SetReadDeadline(time.Now().Add(openingWait))
	o, err := sniff(s, port)
	_ = s.SetReadDeadline(time.Time{})
	return o, err
}

// sniff reads ahead as far as it takes to tell. It never waits for more of what could
// be a whole message of another protocol.
func sniff(s *stream, port uint16) (opening, error) {
	if len(s.ahead) == 0 {
		return opening{protocol: protocolTCP}, nil
	}
	if mayBeTLS(s.ahead, port) {
		return readHello(s)
	}
	for requestStart.Match(s.ahead) && !bytes.Contains(s.ahead, []byte("\n")) && len(s.ahead) < maxOpening {
		if err := s.more(); err != nil {
			return opening{}, err
		}
	}
	if port == portHTTP || requestLine.Match(s.ahead) {
		return opening{protocol: protocolHTTP}, nil
	}
	return opening{protocol: protocolTCP, ssh: bytes.HasPrefix(s.ahead, []byte("SSH-")), oldHello: isOldHello(s.ahead)}, nil
}

// mayBeTLS reports whether a lenient server might take b for TLS. Off the port for HTTPS it looks
// further, since a binary protocol can begin like a record by chance.
func mayBeTLS(b []byte, port uint16) bool {
	const (
		// The types of records.
		cipherChange, alert, handshake, data = 20, 21, 22, 23

		warning     = 1  // The level of an alert.
		clientHello = 1  // The type of a handshake message.
		leastHello  = 38 // The size of the shortest hello.
	)
	switch {
	case b[0] < cipherChange || b[0] > data || port == portHTTPS:
		return b[0] >= cipherChange && b[0] <= data
	case b[0] != alert && b[0] != handshake, len(b) > 1 && b[1] >= 0x10:
		return false
	case len(b) < 6:
		return true
	}
	switch size := binary.BigEndian.Uint16(b[3:]); {
	case size == 0:
		return b[1] == 3
	case b[0] == alert:
		return size == 2 && b[5] == warning
	case size < 4 || len(b) < 9:
		return b[5] == clientHello
	}
	return b[5] == clientHello && binary.BigEndian.Uint32(b[5:])&0xffffff >= leastHello
}

// isOldHello reports whether b may begin a hello in the form of SSL 2, which some servers still take.
func isOldHello(b []byte) bool {
	return len(b) > 0 && b[0]&0x80 != 0 && (len(b) < 3 || b[2] == 1 && (len(b) < 4 || b[3] == 3))
}

// isSettings reports whether a server began as one does that speaks HTTP/2 without TLS.
func isSettings(b []byte) bool {
	return len(b) >= settingsHeaderBytes && b[0] == 0 && bytes.Equal(b[3:settingsHeaderBytes], []byte{4, 0, 0, 0, 0, 0})
}

var errHello = errors.New("the guest's TLS hello is malformed")

// readHello has the TLS library parse the hello, in however many pieces, and answers nothing.
func readHello(s *stream) (o opening, err error) {
	config := &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		o = opening{protocol: protocolTLS, serverName: hello.ServerName, alpn: hello.SupportedProtos}
		return nil, errHello
	}}
	_ = tls.Server(&rereader{Conn: s, s: s}, config).Handshake()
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
	if r.offset == len(r.s.ahead) {
		if r.offset >= maxOpening {
			return 0, errHello
		}
		if err := r.s.more(); err != nil {
			return 0, errHello
		}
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
			l.begun = true
			l.tail = append(l.tail[max(len(l.tail)-32, 0):], b)
		case l.begun && l.tail[len(l.tail)-1] != ' ':
			l.tail = append(l.tail, ' ')
		}
	}
	return false
}
