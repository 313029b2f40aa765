package images

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	imagesapi "github.com/containerd/containerd/api/services/images/v1"
	"github.com/containerd/containerd/v2/core/content/proxy"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/images/packs"
)

var errNotInDaemon = errors.New("containerd has no such image")

// daemon is a running containerd. The store only reads from it.
type daemon struct {
	conn              *grpc.ClientConn
	socket, namespace string
}

func dialDaemon(socket, namespace string) (*daemon, error) {
	socket, err := filepath.Abs(strings.TrimPrefix(socket, "unix://"))
	if err != nil {
		return nil, err
	}
	conn, err := grpc.NewClient("unix://"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, warren.Invalidf("containerd", "--containerd %s: %w", socket, err)
	}
	return &daemon{conn, socket, cmp.Or(namespace, namespaces.Default)}, nil
}

func (s *Store) fromDaemon(
	ctx context.Context, owner string, named reference.Named, progress func(string),
) (_ Image, release func(), err error) {
	d := s.daemon
	ctx = namespaces.WithNamespace(ctx, d.namespace)
	lookup, cancel := context.WithTimeout(ctx, stall)
	defer cancel()
	found, err := imagesapi.NewImagesClient(d.conn).Get(lookup, &imagesapi.GetImageRequest{Name: named.String()})
	if status.Code(err) == codes.NotFound {
		return Image{}, nil, errNotInDaemon
	}
	if err != nil {
		return Image{}, nil, warren.Errorf(warren.ErrUnavailable, "ask containerd at %s for %s: %s",
			d.socket, named, status.Convert(err).Message())
	}
	defer func() {
		if errdefs.IsNotFound(err) {
			err = warren.Errorf(warren.ErrNotFound, "%w; containerd has dropped part of the image, so pull it there again", err)
		}
		if err != nil {
			err = fmt.Errorf("take %s from containerd: %w", named, err)
		}
	}()
	target := found.GetImage().GetTarget()
	root := ocispec.Descriptor{MediaType: target.GetMediaType(), Digest: digest.Digest(target.GetDigest()), Size: target.GetSize()}
	blobs := sourceOf(proxy.NewContentStore(d.conn))
	open := func(ctx context.Context, desc ocispec.Descriptor) (io.ReadCloser, error) {
		return blobs(namespaces.WithNamespace(ctx, d.namespace), desc)
	}
	o := order{root: root, open: open, origin: "from containerd", pool: packs.Pool{Owner: owner, Source: "containerd"}}
	o.flatten = s.mustFlatten()
	return s.fill(ctx, o, progress)
}
