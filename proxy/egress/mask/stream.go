package mask

import (
	"fmt"
	"io"
	"time"
)

const (
	pieceBytes = 32 << 10
	// quietWait is how long the first few characters of a secret are held while nothing follows them.
	quietWait = 200 * time.Millisecond
)

// Stream masks a stream of bytes. A read of r may still be under way when its reader gives up, so r must then be closed.
func (s Secrets) Stream(r io.Reader) io.Reader {
	return stream(&scanner{secrets: s}, &source{r: r})
}

func stream(scan *scanner, from *source) *pump {
	return &pump{produce: func(dst []byte) ([]byte, error) {
		// Many a line ends as some secret begins, and its reader may have to answer it.
		if scan.harmless() > scan.released && !from.wait(quietWait) {
			return scan.release(dst, scan.harmless()), nil
		}
		piece, err := from.next()
		return scan.next(dst, piece, err == io.EOF), err //nolint:errorlint // A wrapped one is a broken connection.
	}}
}

// pump is a reader of what a function produces.
type pump struct {
	// produce appends some data, or none. Its error follows that data.
	produce    func(dst []byte) ([]byte, error)
	buf, ready []byte
	err        error
}

func (p *pump) Read(dst []byte) (int, error) {
	for len(p.ready) == 0 && p.err == nil {
		if cap(p.buf) > 4*pieceBytes {
			p.buf, p.ready = nil, nil
		}
		p.buf, p.err = p.produce(p.buf[:0])
		p.ready = p.buf
	}
	n := copy(dst, p.ready)
	p.ready = p.ready[n:]
	if len(p.ready) > 0 {
		return n, nil
	}
	return n, p.err
}

// source is a reader that can be waited for with a limit.
type source struct {
	r   io.Reader
	buf []byte
	// ready has been read from r, and err follows it.
	ready []byte
	err   error
	// reading is set while a read goes on in the background. That owns the other fields until it closes this.
	reading chan struct{}
}

// fill reads once more, after what is ready.
func (s *source) fill() {
	if s.buf == nil {
		// Most bodies are small, so the buffer grows only when one fills it.
		s.buf = make([]byte, 2<<10)
	}
	kept := copy(s.buf, s.ready)
	n, err := s.r.Read(s.buf[kept:])
	s.ready, s.err = s.buf[:kept+n], err
	if len(s.ready) == len(s.buf) && len(s.buf) < pieceBytes {
		s.buf = make([]byte, pieceBytes)
	}
}

// wait reports whether there is something to read within a time.
func (s *source) wait(limit time.Duration) bool {
	if s.reading == nil {
		if len(s.ready) > 0 || s.err != nil {
			return true
		}
		s.reading = make(chan struct{})
		go s.fillInBackground(s.reading)
	}
	select {
	case <-s.reading:
		s.reading = nil
		return true
	case <-time.After(limit):
		return false
	}
}

func (s *source) fillInBackground(done chan struct{}) {
	defer close(done)
	defer func() {
		// In a handler's own goroutine, a decoder's panic would end only its request.
		if cause := recover(); cause != nil {
			s.err = fmt.Errorf("its answer can't be decoded: %T", cause)
		}
	}()
	s.fill()
}

// peek returns what is ready, once that is at least a few bytes or all that there is.
func (s *source) peek(least int) []byte {
	if s.reading != nil {
		<-s.reading
		s.reading = nil
	}
	for len(s.ready) < least && s.err == nil {
		s.fill()
	}
	return s.ready
}

// next returns a piece, which is good until the next call.
func (s *source) next() ([]byte, error) {
	piece := s.peek(1)
	s.ready = nil
	return piece, s.err
}

func (s *source) Read(p []byte) (int, error) {
	n := copy(p, s.peek(1))
	s.ready = s.ready[n:]
	if len(s.ready) > 0 {
		return n, nil
	}
	return n, s.err
}
