package client

import (
	"archive/tar"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"mime/multipart"
	"net/http"
	"net/url"
	"path"
	"slices"

	"github.com/warren-sandbox/warren"
)

const blueprints = "/v1/blueprints"

// ApplyOptions go with a blueprint.
type ApplyOptions struct {
	// Files holds the sources that it names. Only those are sent.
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
	names, err := sourcesOf(spec, opts.Files)
	if err != nil {
		return warren.Blueprint{}, err
	}
	body, pipe := io.Pipe()
	form, sent := multipart.NewWriter(pipe), make(chan error, 1)
	go func() {
		err := writeBlueprint(form, spec, opts.Files, names)
		_ = pipe.CloseWithError(err)
		sent <- err
	}()
	resp, err := c.send(ctx, http.MethodPost, fmt.Sprintf("%s?fresh=%t", blueprints, opts.Fresh), form.FormDataContentType(), body)
	if err != nil {
		if _ = body.Close(); !errors.Is(err, warren.ErrInvalid) {
			if unread := <-sent; unread != nil && !errors.Is(unread, io.ErrClosedPipe) {
				err = unread
			}
		}
		return warren.Blueprint{}, err
	}
	defer resp.Body.Close()
	for events := json.NewDecoder(resp.Body); ; {
		var event struct {
			Log       string
			Blueprint *warren.Blueprint
			Error     *struct {
				Status         int
				Error, Message string
			}
		}
		switch err := events.Decode(&event); {
		case err != nil:
			return warren.Blueprint{}, c.transportError(ctx, fmt.Errorf("the build's log broke off: %w", err), false)
		case event.Error != nil:
			return warren.Blueprint{}, classified(event.Error.Error, event.Error.Status, event.Error.Message)
		case event.Blueprint != nil:
			return *event.Blueprint, nil
		case opts.Log != nil:
			_, _ = io.WriteString(opts.Log, event.Log)
		}
	}
}

// sourcesOf lists the regular files that a blueprint's sources stand for.
func sourcesOf(spec warren.BlueprintSpec, files fs.FS) ([]string, error) {
	names := map[string]bool{}
	add := func(field string, f *warren.BlueprintFile) error {
		// The server says what is wrong with a source that leads out, or that wasn't sent.
		if f == nil || f.Source == "" || files == nil || !fs.ValidPath(path.Clean(f.Source)) {
			return nil
		}
		err := fs.WalkDir(files, path.Clean(f.Source), func(name string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			info, err := fs.Stat(files, name)
			if names[name] = true; err == nil && !info.Mode().IsRegular() {
				err = fmt.Errorf("%s is neither a regular file nor a link to one", name)
			}
			return err
		})
		if err != nil {
			return warren.Invalidf(field+".source", "source %q can't be read: %w", f.Source, err)
		}
		return nil
	}
	var errs []error
	for i, f := range spec.Files {
		errs = append(errs, add(fmt.Sprintf("files.%d", i), &f))
	}
	for i, step := range spec.Setup {
		errs = append(errs, add(fmt.Sprintf("setup.%d", i), step.File))
	}
	return slices.Sorted(maps.Keys(names)), cmp.Or(errs...)
}

func writeBlueprint(form *multipart.Writer, spec warren.BlueprintSpec, files fs.FS, names []string) error {
	part, err := form.CreateFormField("blueprint")
	if err == nil {
		err = json.NewEncoder(part).Encode(spec)
	}
	if err == nil {
		part, err = form.CreateFormFile("files", "files.tar")
	}
	if err != nil {
		return err
	}
	archive := tar.NewWriter(part)
	for _, name := range names {
		if err := addFile(archive, files, name); err != nil {
			return fmt.Errorf("send %s: %w", name, err)
		}
	}
	return cmp.Or(archive.Close(), form.Close())
}

func addFile(archive *tar.Writer, files fs.FS, name string) error {
	f, err := files.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err == nil {
		err = archive.WriteHeader(&tar.Header{Name: name, Size: info.Size(), Mode: int64(info.Mode().Perm())})
	}
	if err == nil {
		_, err = io.CopyN(archive, f, info.Size())
	}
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
