package client

import (
	"archive/tar"
	"context"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"mime/multipart"
	"net/http"
	"net/url"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/ignore"
)

const blueprints = "/v1/blueprints"

// ApplyOptions go with a blueprint.
type ApplyOptions struct {
	// Files holds the sources that it names, and its Dockerfile with that one's context.
	// Only those are sent, less what .gitignore and
	// .dockerignore files exclude from a directory. For a directory on disk, as from
	// [os.DirFS], the .gitignore files above it in its repository count too.
	Files fs.FS
	// Log, if set, gets the build's steps and their output as they happen.
	Log io.Writer
	// Fresh runs every step again.
	Fresh bool
}

// ApplyBlueprint builds a blueprint, and publishes its snapshot under its name. If
// the build fails, or ctx ends, the last version stays in use. The Field of a
// [warren.ErrInvalid] is a path in the spec's JSON, like "files.0.source".
func (c *Client) ApplyBlueprint(ctx context.Context, spec warren.BlueprintSpec, opts ApplyOptions) (warren.Blueprint, error) {
	spec, members, err := planUpload(spec, opts.Files, opts.Log)
	if err != nil {
		return warren.Blueprint{}, err
	}
	var buildContext ignore.BuildContext
	if spec.Dockerfile != nil {
		if err := checkInside(*spec.Dockerfile, opts.Files); err != nil {
			return warren.Blueprint{}, err
		}
		spec.Dockerfile = new(*spec.Dockerfile)
		buildContext, err = planContext(spec.Dockerfile, opts.Files)
		if err != nil {
			return warren.Blueprint{}, err
		}
	}
	last, err := c.build(ctx, fmt.Sprintf("%s?fresh=%t", blueprints, opts.Fresh), opts.Log, func(form *multipart.Writer) error {
		if err := writeSpec(form, "blueprint", spec); err != nil {
			return err
		}
		if err := writeFiles(form, opts.Files, members); err != nil {
			return err
		}
		if spec.Dockerfile == nil {
			return nil
		}
		return writeContext(form, buildContext)
	})
	return last.Blueprint, err
}

// checkInside keeps a blueprint from a stranger from sending what lies around it.
func checkInside(d warren.Dockerfile, files fs.FS) error {
	if files == nil {
		return nil
	}
	for _, name := range []string{d.Context, dockerfilePath(d)} {
		if err := ignore.Open(files).CheckInside(name); err != nil {
			return warren.Invalidf("dockerfile", "the Dockerfile and its context must be in the blueprint's directory or under it: %w", err)
		}
	}
	return nil
}

func writeFiles(form *multipart.Writer, files fs.FS, members map[string]string) error {
	part, err := form.CreateFormFile("files", "files.tar")
	if err != nil {
		return err
	}
	archive := tar.NewWriter(part)
	for _, member := range slices.Sorted(maps.Keys(members)) {
		if err := addFile(archive, member, files, members[member]); err != nil {
			return fmt.Errorf("send %s: %w", members[member], err)
		}
	}
	return archive.Close()
}

func addFile(archive *tar.Writer, member string, files fs.FS, name string) error {
	f, err := files.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	if err := archive.WriteHeader(&tar.Header{Name: member, Size: info.Size(), Mode: int64(info.Mode().Perm())}); err != nil {
		return err
	}
	_, err = io.CopyN(archive, f, info.Size())
	return err
}

// Blueprint returns one of the caller's blueprints.
func (c *Client) Blueprint(ctx context.Context, name string) (warren.Blueprint, error) {
	return callItem[warren.Blueprint](ctx, c, http.MethodGet, blueprints, name, "", nil)
}

// Blueprints lists the caller's blueprints.
func (c *Client) Blueprints(ctx context.Context) ([]warren.Blueprint, error) {
	return list[warren.Blueprint](ctx, c, blueprints, url.Values{})
}

// DeleteBlueprint ends a blueprint's pool and frees its name. Its sandboxes carry on.
func (c *Client) DeleteBlueprint(ctx context.Context, name string) error {
	_, err := callItem[none](ctx, c, http.MethodDelete, blueprints, name, "", nil)
	return err
}
