package mask

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"
)

const (
	// maxCodings and maxWindow bound the memory that one response takes. The window is HTTP's own limit.
	maxCodings = 2
	maxWindow  = 8 << 20
)

var decoders = map[string]func(io.Reader) (io.Reader, error){
	"gzip":    gunzip,
	"x-gzip":  gunzip,
	"deflate": inflate,
	"br":      func(r io.Reader) (io.Reader, error) { return brotli.NewReader(r), nil },
	"zstd": func(r io.Reader) (io.Reader, error) {
		// With no concurrency it starts no goroutine, and needs no closing.
		return zstd.NewReader(r, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderLowmem(true))
	},
}

func gunzip(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }

// inflate decodes zlib, and also bare deflate, which some servers send.
func inflate(r io.Reader) (io.Reader, error) {
	buffered := bufio.NewReader(r)
	head, err := buffered.Peek(2)
	if err != nil {
		return nil, err
	}
	if head[0]&0x0f == 8 && (int(head[0])<<8|int(head[1]))%31 == 0 {
		return zlib.NewReader(buffered)
	}
	return flate.NewReader(buffered), nil
}

// Decodes reports whether a coding can be undone.
func Decodes(coding string) bool { return decoders[coding] != nil }

// Codings lists those in the values of a Content-Encoding header that change anything.
func Codings(values []string) []string {
	listed := strings.ToLower(strings.Join(values, ","))
	codings := strings.FieldsFunc(listed, func(r rune) bool { return r == ',' || r == ' ' || r == '\t' })
	// Servers send the others by mistake, for a body that is as it stands.
	return slices.DeleteFunc(codings, func(c string) bool { return c == "identity" || c == "none" || c == "utf-8" || c == "aws-chunked" })
}

// Budget bounds the memory of all of one guest's answers. What is never freed ends with the answer.
type Budget interface {
	Reserve(bytes int64) error
	// TryReserve is like Reserve, but never waits.
	TryReserve(bytes int64) bool
	Free(bytes int64)
	// Err is not nil once nobody waits for the answer.
	Err() error
}

// Decode undoes codings. It reads nothing until it is read.
func Decode(r io.Reader, codings []string, budget Budget) (io.Reader, error) {
	for _, coding := range slices.Backward(codings) {
		if decoders[coding] == nil || len(codings) > maxCodings {
			return nil, fmt.Errorf("its answer is encoded as %.60q, in which secrets can't be masked", strings.Join(codings, ", "))
		}
		if coding == "br" || coding == "zstd" {
			if err := budget.Reserve(2 * maxWindow); err != nil {
				return nil, err
			}
		}
		r = &lazy{r: r, open: decoders[coding]}
	}
	return r, nil
}

// lazy is a decoder that is opened at its first read.
type lazy struct {
	r    io.Reader
	open func(io.Reader) (io.Reader, error)
	err  error
}

func (l *lazy) Read(p []byte) (int, error) {
	if l.open != nil {
		l.r, l.err = l.open(l.r)
		l.open = nil
	}
	if l.err != nil {
		return 0, l.err
	}
	return l.r.Read(p)
}
