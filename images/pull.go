package images

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	remoteerrors "github.com/containerd/containerd/v2/core/remotes/errors"
	"github.com/containerd/errdefs"
	"github.com/containerd/log"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/images/packs"
)

// containerd's libraries log what they also return.
func init() { log.L.Logger.SetOutput(io.Discard) }

// Pull gets an image for a user by its reference: from containerd if the store has one that holds it, and
// otherwise from its registry. That is not asked about a digest which the user has pulled with the same login.
func (s *Store) Pull(
	ctx context.Context, owner, ref string, login *Credentials, progress func(string),
) (_ Image, release func(), err error) {
	named, err := parseRef(ref)
	if err != nil {
		return Image{}, nil, err
	}
	if s.daemon != nil {
		if image, release, err := s.fromDaemon(ctx, owner, named, progress); !errors.Is(err, errNotInDaemon) {
			return image, release, err
		}
	}
	o := orderFrom(owner, named, login)
	o.flatten = s.mustFlatten()
	if pinned, ok := named.(reference.Digested); ok && !o.flatten {
		o.root.Digest = pinned.Digest()
		image, release, err := s.obtain(ctx, s.packedID(o), func() error { return warren.ErrNotFound })
		if err == nil {
			return image, release, nil
		}
	}
	return s.fromRegistry(ctx, o, ref, named, login, progress)
}

// Former describes an image that the store once pulled.
type Former struct {
	// Ref is the reference that led to it, and the rest are as in its [Image].
	Ref, ID, Digest string
	Packed          bool
}

// PullAgain gets an image from its registry for a user, by its digest. It comes back with its ID, and in its form.
func (s *Store) PullAgain(ctx context.Context, owner string, f Former, login *Credentials) (_ Image, release func(), _ error) {
	named, err := pin(f.Ref, f.Digest)
	if err != nil {
		return Image{}, nil, err
	}
	o := orderFrom(owner, named, login)
	o.id, o.flatten = f.ID, !f.Packed
	return s.fromRegistry(ctx, o, named.String(), named, login, nil)
}

// CanPullAgain asks the registry whether [Store.PullAgain] would find the image.
func (s *Store) CanPullAgain(ctx context.Context, ref, sum string, login *Credentials) error {
	named, err := pin(ref, sum)
	if err != nil {
		return err
	}
	_, err = resolve(ctx, s.registries.resolver(ctx, login), named)
	return err
}

func resolve(ctx context.Context, resolver remotes.Resolver, named reference.Named) (ocispec.Descriptor, error) {
	ctx, outcome := withOutcome(ctx)
	_, root, err := resolver.Resolve(ctx, named.String())
	return root, outcome.explain(err)
}

func pin(ref, sum string) (reference.Named, error) {
	named, err := parseRef(ref)
	if err != nil {
		return nil, err
	}
	return reference.WithDigest(reference.TrimNamed(named), digest.Digest(sum))
}

// orderFrom gives each registry, and each user name there, a pool of its own,
// so that code from a public image can't read a private one's files.
func orderFrom(owner string, named reference.Named, login *Credentials) order {
	host := reference.Domain(named)
	o := order{origin: named.Name(), registry: host, pool: packs.Pool{Owner: owner, Source: "registry " + host}}
	if login != nil && login.Username != "" {
		o.pool.Source += " as " + login.Username
	}
	return o
}

func (s *Store) fromRegistry(
	ctx context.Context, o order, ref string, named reference.Named, login *Credentials, progress func(string),
) (_ Image, release func(), err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("pull %s: %w", ref, s.explainPull(ctx, err, o.registry, login))
		}
	}()
	resolver := s.registries.resolver(ctx, login)
	if o.root, err = resolve(ctx, resolver, named); err != nil {
		return Image{}, nil, err
	}
	fetcher, err := resolver.Fetcher(ctx, named.String())
	if err != nil {
		return Image{}, nil, err
	}
	o.open = resuming(blobsOf(fetcher))
	return s.fill(ctx, o, progress)
}

func blobsOf(fetcher remotes.Fetcher) source {
	return func(ctx context.Context, desc ocispec.Descriptor) (io.ReadCloser, error) {
		// An image must not send the node to addresses of its own choosing.
		return fetcher.Fetch(ctx, ocispec.Descriptor{MediaType: desc.MediaType, Digest: desc.Digest, Size: desc.Size})
	}
}

func isDenial(err error) bool {
	status, _ := errors.AsType[remoteerrors.ErrUnexpectedStatus](err)
	return status.StatusCode == http.StatusUnauthorized || status.StatusCode == http.StatusForbidden ||
		errors.Is(err, docker.ErrInvalidAuthorization)
}

func (s *Store) explainPull(ctx context.Context, err error, host string, login *Credentials) error {
	failure, fromServer := errors.AsType[*serverFailure](err)
	_, classed := errors.AsType[*warren.Error](err)
	helper := s.registries.helperFor(host, login)
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case fromServer:
		// What wraps it has the request's URL, which may be signed.
		return warren.Errorf(warren.ErrUnavailable, "%w", failure)
	case isDenial(err) && helper != "":
		return warren.Errorf(warren.ErrForbidden,
			"the registry denied access to the node's login, from %s; check that and the image's name (%w)", helper, err)
	case isDenial(err) && (login == nil || login.Username == ""):
		return warren.Errorf(warren.ErrForbidden, "the registry denied access, so the image is private or doesn't exist; "+
			"check its name, or add a registry login and give its id (%w)", err)
	case isDenial(err):
		return warren.Errorf(warren.ErrForbidden, "the registry denied access to %s; check the login and the image's name (%w)",
			login.Username, err)
	case classed:
		return err
	case errdefs.IsNotFound(err):
		return warren.Errorf(warren.ErrNotFound, "the registry doesn't have it; check the name and the tag (%w)", err)
	}
	return warren.Errorf(warren.ErrUnavailable, "%w", err)
}
