package images

import (
	"context"
	"errors"
	"io"

	remoteerrors "github.com/containerd/containerd/v2/core/remotes/errors"
	"github.com/containerd/errdefs"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/warren-sandbox/warren"
)

// storageTries is how many redirects are asked for while the server that they lead to refuses, as it does one that has expired.
const storageTries = 3

// resuming returns a source whose blobs go on from where their connection broke. Those of open must be able to seek.
func resuming(open source) source {
	return func(ctx context.Context, desc ocispec.Descriptor) (io.ReadCloser, error) {
		return &resumer{ctx: ctx, open: open, desc: desc}, nil
	}
}

// resumer reads a blob.
type resumer struct {
	ctx  context.Context
	open source
	desc ocispec.Descriptor

	// body is nil until a read needs it.
	body    io.ReadCloser
	outcome *outcome
	offset  int64
	// failures counts those since the last byte that arrived.
	failures int
}

func (r *resumer) Read(p []byte) (int, error) {
	for r.offset < r.desc.Size {
		n, err := r.readOnce(p)
		r.offset += int64(n)
		if err != nil {
			_ = r.Close()
		}
		if n > 0 {
			r.failures = 0
		}
		if n > 0 || err == nil {
			return n, nil
		}
		r.failures++
		err = r.outcome.explain(err)
		if !r.mayGoOn(err) {
			return 0, err
		}
		if err := sleep(r.ctx, backoff(r.failures)); err != nil {
			return 0, err
		}
	}
	return 0, io.EOF
}

func (r *resumer) readOnce(p []byte) (_ int, err error) {
	if r.body == nil {
		var ctx context.Context
		ctx, r.outcome = withOutcome(r.ctx)
		if r.body, err = r.open(ctx, r.desc); err != nil {
			return 0, err
		}
		if _, err := r.body.(io.Seeker).Seek(r.offset, io.SeekStart); err != nil {
			return 0, err
		}
	}
	return r.body.Read(p)
}

// mayGoOn reports whether a failure is worth another request. A request's own retries have been spent by then.
func (r *resumer) mayGoOn(err error) bool {
	if failure, ok := errors.AsType[*serverFailure](err); ok {
		return failure.fromStorage && r.failures < storageTries
	}
	_, classed := errors.AsType[*warren.Error](err)
	_, refused := errors.AsType[remoteerrors.ErrUnexpectedStatus](err)
	// A blob that simply ends early, or goes on, is not the one that the manifest describes.
	wrongSize := errors.Is(err, io.EOF) || errdefs.IsFailedPrecondition(err)
	final := classed || refused || wrongSize || isDenial(err) || errdefs.IsNotFound(err)
	return !final && r.ctx.Err() == nil && r.failures < maxTries
}

// Seek takes an offset from the start.
func (r *resumer) Seek(offset int64, whence int) (int64, error) {
	if whence != io.SeekStart {
		return 0, errors.ErrUnsupported
	}
	r.offset = offset
	return offset, r.Close()
}

// Close ends the request, if there is one.
func (r *resumer) Close() error {
	if r.body == nil {
		return nil
	}
	body := r.body
	r.body = nil
	return body.Close()
}
