package egress

import (
	"bytes"
	"net/http"
	"slices"
	"sync"
)

const (
	maxSpellings    = 256
	maxSpelledBytes = 128
)

// libraryHeaders are those that the HTTP library acts on, and finds only by its own spelling.
var libraryHeaders = []string{
	"Accept-Encoding", "Connection", "Content-Encoding", "Content-Length", "Content-Type", "Date", "Expect", "Host",
	"Proxy-Authorization", "Range", "Te", "Trailer", "Transfer-Encoding", "Upgrade", "User-Agent",
}

// spellings notes how one side of HTTP/1 writes its headers' names. The HTTP library changes their
// case, which programs notice: S3's metadata keys are such names. It is safe for concurrent use.
type spellings struct {
	mu sync.Mutex
	// inHead says that the next bytes are of a head, and interim that another head follows that one.
	inHead, interim bool
	line            []byte
	// names are by the library's spelling.
	names map[string]string
}

// expectHead forgets the last message's names, and takes the next bytes for a head.
func (s *spellings) expectHead() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.inHead, s.interim = true, false
	s.line = s.line[:0]
	s.names = map[string]string{}
}

// see takes the bytes that were just read.
func (s *spellings) see(data []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.inHead && len(data) > 0 {
		part, rest, ended := bytes.Cut(data, []byte("\n"))
		s.line = append(s.line, part[:min(len(part), maxSpelledBytes-len(s.line))]...)
		if ended {
			s.takeLine(bytes.TrimSpace(s.line))
			s.line = s.line[:0]
		}
		data = rest
	}
}

func (s *spellings) takeLine(line []byte) {
	name, _, isHeader := bytes.Cut(line, []byte(":"))
	switch {
	case len(line) == 0:
		s.inHead = s.interim
		s.interim = false
	case bytes.HasPrefix(line, []byte("HTTP/1.1 1")):
		s.interim = !bytes.HasPrefix(line, []byte("HTTP/1.1 101"))
	case isHeader && len(s.names) < maxSpellings:
		s.names[http.CanonicalHeaderKey(string(name))] = string(name)
	}
}

// restore gives a head's names the spellings that they came with.
func (s *spellings) restore(h http.Header) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for canonical, spelled := range s.names {
		values, present := h[canonical]
		if present && !slices.Contains(libraryHeaders, canonical) {
			delete(h, canonical)
			h[spelled] = values
		}
	}
}

// spellingTransport sends a guest's requests with the names as it spelled them, and has the server's noted.
type spellingTransport struct {
	*http.Transport
	guest, server *spellings
}

func (t spellingTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	spelled := *r
	spelled.Header = r.Header.Clone()
	t.guest.restore(spelled.Header)
	t.server.expectHead()
	resp, err := t.Transport.RoundTrip(&spelled)
	if err != nil {
		return nil, err
	}
	resp.Request = r
	return resp, nil
}

// spellingWriter writes an answer's head as the server did, and adds no date to it.
type spellingWriter struct {
	http.ResponseWriter
	server *spellings
}

func (w spellingWriter) WriteHeader(status int) {
	h := w.Header()
	if _, dated := h["Date"]; !dated {
		h["Date"] = nil
	}
	if status >= http.StatusOK {
		w.server.restore(h)
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w spellingWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
