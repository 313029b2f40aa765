// Package flatten turns an image's layers into one tree of files, for a root disk.
//
// Layers are hostile, so no name in one ever reaches the host's filesystem. Each layer
// is read once: its headers go to memory, and the contents of its files elsewhere. The
// headers are then applied in order to a tree in memory.
//
// [Write] stores such a tree as ext4, with its contents. [List] and [Merge] give one whose contents are in packs.
//
// It is implementation, and no part of Warren's Go API.
package flatten

import (
	"context"
	_ "crypto/sha256" // go-digest uses only the hashes that are linked in
	_ "crypto/sha512"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/opencontainers/go-digest"
	"golang.org/x/sync/errgroup"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/images/internal/space"
)

// Parallel is how many of an image's layers are open at once.
const Parallel = 4

// Layer is one tar of changes: plain, gzip or zstd.
type Layer struct {
	// Name stands for the layer in errors.
	Name string
	// DiffID is the digest that the uncompressed tar must have. Empty accepts any.
	DiffID digest.Digest
	Open   func(context.Context) (io.ReadCloser, error)
}

// Write makes the root disk of layers, lowest first, at path, which must not
// exist. The file is read-only and synced, and the same tree always gives the
// same bytes. Spools go beside it. A fault in a layer is [warren.ErrInvalid].
// On error nothing is left. writing, if set, is called once all layers are read.
func Write(ctx context.Context, path string, layers []Layer, limits Limits, writing func()) error {
	budget := NewBudget(limits)
	listings := make([]*Listing, len(layers))
	spools := make([]spool, len(layers))
	defer func() {
		for _, s := range spools {
			s.close()
		}
	}()
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(Parallel)
	for i, layer := range layers {
		group.Go(func() (err error) {
			listings[i], err = spools[i].read(groupCtx, layer, filepath.Dir(path), budget)
			return layer.Wrap(err)
		})
	}
	if err := group.Wait(); err != nil {
		return space.Explain(err)
	}
	if writing != nil {
		writing()
	}
	tree, err := Merge(ctx, layers, listings, budget)
	if err != nil {
		return err
	}
	err = writeFile(ctx, path, tree)
	return space.Explain(err)
}

// Merge applies the listing of each layer, lowest first. It uses the listings up.
func Merge(ctx context.Context, layers []Layer, listings []*Listing, budget *Budget) (*Tree, error) {
	tree := newTree(budget)
	for i, layer := range layers {
		if err := tree.apply(ctx, listings[i].entries); err != nil {
			return nil, layer.Wrap(err)
		}
		listings[i].entries = nil
	}
	return tree, nil
}

func writeFile(ctx context.Context, path string, tree *Tree) error {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = fillFile(ctx, f, tree)
	err = errors.Join(err, f.Close())
	if err != nil {
		_ = os.Remove(path)
	}
	return err
}

// fillFile writes the root disk to f, and makes it read-only and durable.
func fillFile(ctx context.Context, f *os.File, tree *Tree) error {
	if err := writeExt4(ctx, f, tree); err != nil {
		return err
	}
	if err := f.Chmod(0o444); err != nil {
		return err
	}
	return f.Sync()
}

// Wrap names the layer in an error.
func (l Layer) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", l.Name, err)
}

func refuse(format string, args ...any) error {
	return warren.Errorf(warren.ErrInvalid, format, args...)
}

// explained reports whether err already says what went wrong: it has a class,
// or it comes from the caller or from this machine's disk.
func explained(err error) bool {
	var classed *warren.Error
	var disk *os.PathError
	return errors.As(err, &classed) || errors.As(err, &disk) ||
		errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)
}
