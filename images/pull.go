package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	remoteerrors "github.com/containerd/containerd/v2/core/remotes/errors"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/images/internal/space"
	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/internal/durable"
)

// containerd's libraries log what they also return.
func init() { log.L.Logger.SetOutput(io.Discard) }

// Pull gets an image by its reference: from containerd if the store has one
// that holds it, and otherwise from its registry. The registry is asked even
// for an image that is cached, since it alone knows who may have it.
func (s *Store) Pull(ctx context.Context, ref string, login *Credentials, progress func(string)) (_ Image, release func(), err error) {
	named, err := parseRef(ref)
	if err != nil {
		return Image{}, nil, err
	}
	if s.daemon != nil {
		if image, release, err := s.fromDaemon(ctx, named, progress); !errors.Is(err, errNotInDaemon) {
			return image, release, err
		}
	}
	return s.fromRegistry(ctx, ref, named, login, progress)
}

// PullAgain gets from its registry the image that a reference once led to, by its digest.
func (s *Store) PullAgain(ctx context.Context, ref, sum string, login *Credentials) (_ Image, release func(), _ error) {
	named, err := pin(ref, sum)
	if err != nil {
		return Image{}, nil, err
	}
	return s.fromRegistry(ctx, named.String(), named, login, nil)
}

// CanPullAgain asks the registry whether [Store.PullAgain] would find the image.
func (s *Store) CanPullAgain(ctx context.Context, ref, sum string, login *Credentials) error {
	named, err := pin(ref, sum)
	if err != nil {
		return err
	}
	_, _, err = s.registries.resolver(login).Resolve(ctx, named.String())
	return err
}

func pin(ref, sum string) (reference.Named, error) {
	named, err := parseRef(ref)
	if err != nil {
		return nil, err
	}
	return reference.WithDigest(reference.TrimNamed(named), digest.Digest(sum))
}

func (s *Store) fromRegistry(
	ctx context.Context, ref string, named reference.Named, login *Credentials, progress func(string),
) (_ Image, release func(), err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("pull %s: %w", ref, explainPull(ctx, err, login))
		}
	}()
	resolver := s.registries.resolver(login)
	_, root, err := resolver.Resolve(ctx, named.String())
	if err != nil {
		return Image{}, nil, err
	}
	fetcher, err := resolver.Fetcher(ctx, named.String())
	if err != nil {
		return Image{}, nil, err
	}
	fetch := func(ctx context.Context, desc ocispec.Descriptor) (io.ReadCloser, error) {
		// An image must not send the node to addresses of its own choosing.
		return fetcher.Fetch(ctx, ocispec.Descriptor{MediaType: desc.MediaType, Digest: desc.Digest, Size: desc.Size})
	}
	p, err := readPlan(ctx, fetch, root, named.Name())
	if err != nil {
		return Image{}, nil, err
	}
	return s.share(ctx, p, progress, func(ctx context.Context, report func(string)) error {
		d := &download{store: s, fetch: fetch, host: reference.Domain(named), report: report}
		for _, blob := range p.blobs {
			d.total += blob.Size
			p.record.Layers = append(p.record.Layers, d.key(blob))
			release := s.hold(d.key(blob).Encoded())
			defer release()
		}
		d.advance(0)
		return s.build(ctx, p, d.open, report)
	})
}

// share is [Store.obtain] with one build for all who want the image at once.
func (s *Store) share(
	ctx context.Context, p *plan, progress func(string), build func(context.Context, func(string)) error,
) (Image, func(), error) {
	return s.obtain(p.record.ID, func() error {
		_, err := s.builds.Do(ctx, p.record.ID, progress, func(ctx context.Context, report func(string)) (struct{}, error) {
			return struct{}{}, build(ctx, report)
		})
		return err
	})
}

func explainPull(ctx context.Context, err error, login *Credentials) error {
	status, _ := errors.AsType[remoteerrors.ErrUnexpectedStatus](err)
	_, classed := errors.AsType[*warren.Error](err)
	denied := status.StatusCode == http.StatusUnauthorized || status.StatusCode == http.StatusForbidden
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case denied, errors.Is(err, docker.ErrInvalidAuthorization):
		if login == nil || login.Username == "" {
			return warren.Errorf(warren.ErrForbidden, "the registry denied access, so the image is private or doesn't exist; "+
				"check its name, or add a registry login and give its id (%w)", err)
		}
		return warren.Errorf(warren.ErrForbidden, "the registry denied access to %s; check the login and the image's name (%w)",
			login.Username, err)
	case classed:
		return err
	case errdefs.IsNotFound(err):
		return warren.Errorf(warren.ErrNotFound, "the registry doesn't have it; check the name and the tag (%w)", err)
	}
	return warren.Errorf(warren.ErrUnavailable, "%w", err)
}

// download brings one image's layers into the cache.
type download struct {
	store  *Store
	fetch  source
	host   string
	report func(string)
	total  int64
	done   atomic.Int64
}

// key names a layer in the cache. It holds the registry's host, because anyone
// can run a registry that claims to have any digest.
func (d *download) key(blob ocispec.Descriptor) digest.Digest {
	return digest.FromString(d.host + "@" + blob.Digest.String())
}

func (d *download) advance(n int64) {
	if done := d.done.Add(n); n == 0 || done>>20 != (done-n)>>20 || done == d.total {
		d.report(fmt.Sprintf("pulled %s of %s", bytesize.Size(done), bytesize.Size(d.total)))
	}
}

func (d *download) Write(p []byte) (int, error) {
	d.advance(int64(len(p)))
	return len(p), nil
}

func (d *download) open(ctx context.Context, blob ocispec.Descriptor) (io.ReadCloser, error) {
	path := filepath.Join(d.store.dir, layersDir, d.key(blob).Encoded())
	var fetched atomic.Bool
	_, err := d.store.downloads.Do(ctx, path, nil, func(ctx context.Context, _ func(string)) (struct{}, error) {
		if info, err := os.Stat(path); err == nil && info.Size() == blob.Size {
			return struct{}{}, nil
		}
		fetched.Store(true)
		return struct{}{}, d.save(ctx, blob, path)
	})
	if err == nil && !fetched.Load() {
		err = d.prove(ctx, blob)
	}
	if err != nil {
		return nil, err
	}
	touch(path)
	return os.Open(path)
}

func (d *download) save(ctx context.Context, blob ocispec.Descriptor, path string) error {
	stage := filepath.Join(d.store.dir, stageDir)
	if err := space.Check(stage, blob.Size); err != nil {
		return err
	}
	body, err := d.fetch(ctx, blob)
	if err != nil {
		return err
	}
	defer body.Close()
	f, err := os.CreateTemp(stage, "layer-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	defer f.Close()
	verifier := blob.Digest.Verifier()
	if _, err := io.Copy(io.MultiWriter(space.Writer(f, stage), verifier, d), io.LimitReader(body, blob.Size)); err != nil {
		return err
	}
	if !verifier.Verified() {
		return warren.Errorf(warren.ErrInvalid, "it is corrupt: what the registry sent doesn't match its digest")
	}
	if err := f.Sync(); err != nil {
		return err
	}
	return durable.Rename(f.Name(), path)
}

// prove reads a layer's last byte, to show that this caller may have the cached copy.
func (d *download) prove(ctx context.Context, blob ocispec.Descriptor) error {
	body, err := d.fetch(ctx, blob)
	if err != nil || blob.Size == 0 {
		return err
	}
	defer body.Close()
	if seeker, ok := body.(io.Seeker); ok {
		if _, err := seeker.Seek(blob.Size-1, io.SeekStart); err != nil {
			return err
		}
	}
	if _, err := io.ReadFull(body, make([]byte, 1)); err != nil {
		return err
	}
	d.advance(blob.Size)
	return nil
}
