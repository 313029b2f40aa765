package images

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/opencontainers/go-digest"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/images/internal/flatten"
	"github.com/warren-sandbox/warren/images/internal/space"
	"github.com/warren-sandbox/warren/internal/durable"
)

// BuildDir makes an image in dir, outside any store, from a tar of a root
// filesystem: plain, gzip or zstd. It creates dir if need be. An image that is
// already there is replaced only once the new one is whole.
func BuildDir(ctx context.Context, dir string, rootTar io.Reader, run warren.RunConfig) (_ Image, err error) {
	_, missing := os.Stat(dir)
	defer func() {
		err = space.Explain(err)
		if err != nil && errors.Is(missing, fs.ErrNotExist) {
			_ = os.RemoveAll(dir)
		}
	}()
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return Image{}, err
	}
	stage, err := os.MkdirTemp(dir, ".build-")
	if err != nil {
		return Image{}, err
	}
	defer os.RemoveAll(stage)

	hash := digest.Canonical.Digester()
	layer := flatten.Layer{Name: "root filesystem", Open: func(context.Context) (io.ReadCloser, error) {
		return io.NopCloser(io.TeeReader(rootTar, hash.Hash())), nil
	}}
	if err := flatten.Write(ctx, filepath.Join(stage, rootDiskFile), []flatten.Layer{layer}, flatten.DefaultLimits(), nil); err != nil {
		return Image{}, err
	}
	settings, err := json.Marshal(run)
	if err != nil {
		return Image{}, err
	}
	sum := hash.Digest().String()
	r := record{ID: newID(flattenedRecipe, sum, string(settings)), Digest: sum, Run: run}
	if err := r.write(stage); err != nil {
		return Image{}, err
	}

	// The record goes first and comes last, so it never describes another disk.
	if err := os.Remove(filepath.Join(dir, recordFile)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return Image{}, err
	}
	for _, name := range []string{rootDiskFile, recordFile} {
		if err := durable.Rename(filepath.Join(stage, name), filepath.Join(dir, name)); err != nil {
			return Image{}, err
		}
	}
	if err := durable.Sync(filepath.Dir(filepath.Clean(dir))); err != nil {
		return Image{}, err
	}
	return ReadDir(dir)
}
