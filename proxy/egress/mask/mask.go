// Package mask keeps the secrets that a server echoes from reaching the guest. Each
// becomes as many asterisks, so that lengths and offsets still hold.
//
// It is implementation, and no part of Warren's Go API.
package mask

import (
	"bytes"
	"io"
	"net/http"
	"slices"
	"strings"
)

// MinBytes is the length of the shortest secret that is masked. Shorter ones occur by chance.
const MinBytes = 6

// Secrets are the texts to mask.
type Secrets [][]byte

// New returns the secrets among values, and among their credentials after a scheme like "Bearer".
func New(values ...string) (s Secrets) {
	var texts []string
	for _, value := range values {
		value = strings.TrimSpace(value)
		_, token, _ := strings.Cut(value, " ")
		for _, text := range []string{value, token} {
			if len(text) >= MinBytes && !slices.Contains(texts, text) {
				texts, s = append(texts, text), append(s, []byte(text))
			}
		}
	}
	return s
}

// hide masks in out every secret that is in raw, overlapping or not.
func (s Secrets) hide(out, raw []byte) {
	for _, secret := range s {
		for from, done := 0, 0; ; from++ {
			i := bytes.Index(raw[from:], secret)
			if i < 0 {
				break
			}
			from += i
			for done = max(done, from); done < from+len(secret); done++ {
				out[done] = '*'
			}
		}
	}
}

// undecided returns the length of the longest end of raw that begins a secret.
func (s Secrets) undecided(raw []byte) (most int) {
	for _, secret := range s {
		for n := min(len(secret)-1, len(raw)); n > most; n-- {
			if raw[len(raw)-n] == secret[0] && bytes.HasPrefix(secret, raw[len(raw)-n:]) {
				most = n
			}
		}
	}
	return most
}

// Text masks a text.
func (s Secrets) Text(text string) string {
	out := []byte(text)
	s.hide(out, []byte(text))
	return string(out)
}

// Header masks a header's values. A field with a secret in its name is dropped.
func (s Secrets) Header(h http.Header) {
	if len(s) == 0 {
		return
	}
	for name, values := range h {
		for i, value := range values {
			values[i] = s.Text(value)
		}
		// A name's case has been changed.
		if slices.ContainsFunc(s, func(secret []byte) bool {
			return len(secret) <= len(name) && strings.Contains(strings.ToLower(name), strings.ToLower(string(secret)))
		}) {
			delete(h, name)
		}
	}
}

// filter masks data that comes in pieces. It holds back only what may be the start of a secret.
type filter struct {
	secrets  Secrets
	raw, out []byte
}

// next appends to dst what can be passed on. At the end of a message it holds nothing back.
func (f *filter) next(dst, piece []byte, end bool) []byte {
	f.raw, f.out = append(f.raw, piece...), append(f.out, piece...)
	f.secrets.hide(f.out, f.raw)
	sure := len(f.raw)
	if !end {
		sure -= f.secrets.undecided(f.raw)
	}
	dst = append(dst, f.out[:sure]...)
	f.raw, f.out = append(f.raw[:0], f.raw[sure:]...), append(f.out[:0], f.out[sure:]...)
	return dst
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
	if p.ready = p.ready[n:]; len(p.ready) > 0 {
		return n, nil
	}
	return n, p.err
}

const pieceBytes = 32 << 10

// Stream masks a stream of bytes.
func (s Secrets) Stream(r io.Reader) io.Reader {
	// Most bodies are small, so the buffer grows only when one fills it.
	f, piece := filter{secrets: s}, make([]byte, 2<<10)
	return &pump{produce: func(dst []byte) ([]byte, error) {
		n, err := r.Read(piece)
		if dst = f.next(dst, piece[:n], err == io.EOF); n == len(piece) && n < pieceBytes {
			piece = make([]byte, pieceBytes)
		}
		return dst, err
	}}
}
