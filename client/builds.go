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
	"mime/multipart"
	"net/http"
	"path"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/ignore"
)

// BuildOptions go with a Dockerfile's build.
type BuildOptions struct {
	// Files holds the context and the Dockerfile. The context is sent less what its .dockerignore excludes. Nil is an empty context.
	Files fs.FS
	// Log, if set, gets BuildKit's output as it happens.
	Log io.Writer
	// Fresh runs every step again.
	Fresh bool
}

// Build builds a Dockerfile, and returns its snapshot once that is ready. If the build fails, or ctx ends, there is no new snapshot.
func (c *Client) Build(ctx context.Context, spec warren.BuildSpec, opts BuildOptions) (warren.Snapshot, error) {
	files, err := planContext(&spec.Dockerfile, opts.Files)
	if err != nil {
		return warren.Snapshot{}, err
	}
	last, err := c.build(ctx, fmt.Sprintf("/v1/builds?fresh=%t", opts.Fresh), opts.Log, func(form *multipart.Writer) error {
		if err := writeSpec(form, "build", spec); err != nil {
			return err
		}
		return writeContext(form, files)
	})
	return last.Snapshot, err
}

// planContext fills in a Dockerfile's text from its files, and lists its context.
func planContext(d *warren.Dockerfile, files fs.FS) (ignore.BuildContext, error) {
	if files == nil {
		return ignore.BuildContext{}, nil
	}
	tree := ignore.Open(files)
	source := dockerfilePath(*d)
	listed, err := tree.BuildContext(d.Context, source)
	if err != nil {
		return listed, warren.Invalidf("dockerfile.context", "%w", err)
	}
	// BuildKit must not go by another ignore file than the one that has been applied.
	d.Ignore = cmp.Or(d.Ignore, &listed.Ignore)
	if d.Content != "" {
		return listed, nil
	}
	d.Content, err = tree.Dockerfile(source)
	if err != nil {
		return listed, warren.Invalidf("dockerfile", "%w", err)
	}
	return listed, nil
}

// dockerfilePath is empty for one that is given only as text.
func dockerfilePath(d warren.Dockerfile) string {
	if d.Source != "" || d.Content != "" {
		return d.Source
	}
	return path.Join(d.Context, "Dockerfile")
}

func writeSpec(form *multipart.Writer, name string, spec any) error {
	part, err := form.CreateFormField(name)
	if err != nil {
		return err
	}
	return json.NewEncoder(part).Encode(spec)
}

func writeContext(form *multipart.Writer, listed ignore.BuildContext) error {
	part, err := form.CreateFormFile("context", "context.tar")
	if err != nil {
		return err
	}
	archive := tar.NewWriter(part)
	for _, name := range listed.Names {
		if err := addToContext(archive, listed.Files, name); err != nil {
			return fmt.Errorf("send %s: %w", name, err)
		}
	}
	return archive.Close()
}

func addToContext(archive *tar.Writer, files fs.FS, name string) error {
	info, err := fs.Lstat(files, name)
	if err != nil {
		return err
	}
	var target string
	if info.Mode()&fs.ModeSymlink != 0 {
		target, err = fs.ReadLink(files, name)
		if err != nil {
			return err
		}
	}
	header, err := tar.FileInfoHeader(info, target)
	if err != nil {
		return err
	}
	header.Name = name
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if !info.Mode().IsRegular() {
		return nil
	}
	f, err := files.Open(name)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.CopyN(archive, f, info.Size())
	return err
}

// buildEvent is a line of a build's reply. The last has a result or an error.
type buildEvent struct {
	Log       string
	Snapshot  warren.Snapshot
	Blueprint warren.Blueprint
	Error     *struct {
		Status         int
		Error, Message string
	}
}

// build posts the form that write fills, copies the build's log, and returns its last event.
func (c *Client) build(ctx context.Context, path string, log io.Writer, write func(*multipart.Writer) error) (buildEvent, error) {
	body, pipe := io.Pipe()
	form := multipart.NewWriter(pipe)
	sent := make(chan error, 1)
	go func() {
		err := write(form)
		if err == nil {
			err = form.Close()
		}
		_ = pipe.CloseWithError(err)
		sent <- err
	}()
	resp, err := c.send(ctx, http.MethodPost, path, form.FormDataContentType(), body)
	if err != nil {
		_ = body.Close()
		if !errors.Is(err, warren.ErrInvalid) {
			if unread := <-sent; unread != nil && !errors.Is(unread, io.ErrClosedPipe) {
				err = unread
			}
		}
		return buildEvent{}, err
	}
	defer resp.Body.Close()
	events := json.NewDecoder(resp.Body)
	for {
		var event buildEvent
		err := events.Decode(&event)
		switch {
		case err != nil:
			return buildEvent{}, c.transportError(ctx, fmt.Errorf("the build's log broke off: %w", err), false)
		case event.Error != nil:
			return buildEvent{}, classified(event.Error.Error, event.Error.Status, event.Error.Message)
		case event.Snapshot.ID != "" || event.Blueprint.SnapshotID != "":
			return event, nil
		case log != nil:
			_, _ = io.WriteString(log, event.Log)
		}
	}
}
