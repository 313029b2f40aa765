package mask

import (
	"errors"
	"io"
	"iter"
	"strings"
	"time"
)

// Up to maxSettling of a compressed body is looked into before its head is sent. Its server is waited for settleWait in all.
const (
	maxSettling = 8 << 20
	settleWait  = 2 * time.Second
)

// ErrCompressedSecret ends a body, before the secret, when it is too late to change it.
var ErrCompressedSecret = errors.New("its answer is compressed and holds a secret, which can't be masked without changing its length")

// Body masks the body of an answer. One that is compressed passes byte for byte
// unless it holds a secret. It must be closed, and is not safe for concurrent use.
type Body struct {
	secrets Secrets
	source  *source
	coding  string
	budget  Budget

	// settling says that the answer's head waits, and waitLeft how much longer it may wait for the server.
	settling bool
	waitLeft time.Duration
	// fixed says that the head has promised the body as it is.
	fixed, rewritten bool

	// masked and stop are set once it is known whether the body is compressed.
	masked *pump
	stop   func()
}

// Body returns r, masked. coding is the one that r is known to be in, or empty. A gzip file is known by its start.
func (s Secrets) Body(r io.Reader, coding string, budget Budget) *Body {
	if IsGzip(coding) || !Decodes(coding) {
		coding = ""
	}
	return &Body{secrets: s, source: &source{r: r}, coding: coding, budget: budget}
}

// IsGzip reports whether a coding is that of gzip files.
func IsGzip(coding string) bool { return coding == "gzip" || coding == "x-gzip" }

// Settle must come before any read if the answer's head gives a length, or a coding other than gzip.
// It reports whether the body has a new length. It then has no coding, unless that was gzip.
// Otherwise a secret that turns up later in a compressed body is an [ErrCompressedSecret].
func (b *Body) Settle() (rewritten bool, err error) {
	b.settling = true
	b.waitLeft = settleWait
	if b.comesInTime() && b.compressed() {
		b.begin()
		b.masked.ready, b.masked.err = b.masked.produce(nil)
		if len(b.masked.ready) == 0 && !errors.Is(b.masked.err, io.EOF) {
			err = b.masked.err
		}
	}
	b.endSettling()
	return b.rewritten, err
}

func (b *Body) comesInTime() bool {
	start := time.Now()
	came := b.waitLeft > 0 && b.source.wait(b.waitLeft)
	b.waitLeft -= time.Since(start)
	return came
}

func (b *Body) endSettling() {
	b.settling = false
	b.fixed = !b.rewritten
}

// Fix keeps the body from being rewritten, as [Body.Settle] does, but waits for nothing.
func (b *Body) Fix() { b.fixed = true }

// compressed reports whether the body is compressed. Its first bytes count for more than its coding,
// which a guest can have a store misstate.
func (b *Body) compressed() bool {
	if b.beginsAsGzip() {
		b.coding = ""
		return true
	}
	return b.coding != ""
}

func (b *Body) beginsAsGzip() bool {
	// A stream's first byte may be all that there is for now.
	for n := 1; n <= len(GzipMagic); n++ {
		start := b.source.peek(n)
		if !strings.HasPrefix(string(start[:min(n, len(start))]), GzipMagic[:n]) {
			return false
		}
	}
	return true
}

func (b *Body) begin() {
	if !b.compressed() {
		b.masked = stream(&scanner{secrets: b.secrets}, b.source)
		return
	}
	// A decoder blocks on its input, so what it has cleared is handed out from within it.
	var next func() ([]byte, error, bool)
	next, b.stop = iter.Pull2(b.inspect)
	b.masked = &pump{produce: func(dst []byte) ([]byte, error) {
		piece, err, more := next()
		if !more {
			return dst, io.EOF
		}
		return append(dst, piece...), err
	}}
}

func (b *Body) Read(p []byte) (int, error) {
	if b.masked == nil {
		b.begin()
	}
	return b.masked.Read(p)
}

// Close frees what the body holds. It leaves the reader under it open.
func (b *Body) Close() {
	if b.stop != nil {
		b.stop()
	}
}
