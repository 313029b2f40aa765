package client

import (
	"archive/tar"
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
	"slices"

	"github.com/warren-sandbox/warren"
)

const blueprints = "/v1/blueprints"

// ApplyOptions go with a blueprint.
type ApplyOptions struct {
	// Files holds the sources that it names. Only those are sent, less what .gitignore and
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
	body, pipe := io.Pipe()
	form := multipart.NewWriter(pipe)
	sent := make(chan error, 1)
	go func() {
		err := writeBlueprint(form, spec, opts.Files, members)
		_ = pipe.CloseWithError(err)
		sent <- err
	}()
	resp, err := c.send(ctx, http.MethodPost, fmt.Sprintf("%s?fresh=%t", blueprints, opts.Fresh), form.FormDataContentType(), body)
	if err != nil {
		_ = body.Close()
		if !errors.Is(err, warren.ErrInvalid) {
			if unread := <-sent; unread != nil && !errors.Is(unread, io.ErrClosedPipe) {
				err = unread
			}
		}
		return warren.Blueprint{}, err
	}
	defer resp.Body.Close()
	events := json.NewDecoder(resp.Body)
	for {
		var event struct {
			Log       string
			Blueprint *warren.Blueprint
			Error     *struct {
				Status         int
				Error, Message string
			}
		}
		err := events.Decode(&event)
		switch {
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

func writeBlueprint(form *multipart.Writer, spec warren.BlueprintSpec, files fs.FS, members map[string]string) error {
	part, err := form.CreateFormField("blueprint")
	if err != nil {
		return err
	}
	if err := json.NewEncoder(part).Encode(spec); err != nil {
		return err
	}
	part, err = form.CreateFormFile("files", "files.tar")
	if err != nil {
		return err
	}
	archive := tar.NewWriter(part)
	for _, member := range slices.Sorted(maps.Keys(members)) {
		if err := addFile(archive, member, files, members[member]); err != nil {
			return fmt.Errorf("send %s: %w", members[member], err)
		}
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return form.Close()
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
