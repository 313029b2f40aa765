// Package meter tells whoever pays for an image how large it is turning out to be, so that they can stop the work.
//
// It is implementation, and no part of Warren's Go API.
package meter

import (
	"context"
	"io"
)

// Func hears that the image takes at least that many bytes in some form. Its error ends the work.
// It is called often, from several goroutines, and a later size may be smaller than an earlier one.
type Func func(ctx context.Context, bytes int64) error

type key struct{}

// With has the work under the context report to f.
func With(ctx context.Context, f Func) context.Context { return context.WithValue(ctx, key{}, f) }

// Report passes a size to the context's [Func], if it has one.
func Report(ctx context.Context, bytes int64) error {
	f, ok := ctx.Value(key{}).(Func)
	if !ok {
		return nil
	}
	return f(ctx, bytes)
}

// Reader returns r, made to report how much has been read from it.
func Reader(ctx context.Context, r io.Reader) io.Reader { return &reader{ctx: ctx, r: r} }

type reader struct {
	ctx  context.Context
	r    io.Reader
	read int64
}

func (r *reader) Read(p []byte) (int, error) {
	n, err := r.r.Read(p)
	r.read += int64(n)
	if refused := Report(r.ctx, r.read); refused != nil {
		return 0, refused
	}
	return n, err
}
