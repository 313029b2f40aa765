package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cli/internal/tree"
	"github.com/warren-sandbox/warren/client"
)

func cpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cp SOURCE DESTINATION",
		Short: "Copy a file or directory into or out of a sandbox",
		Long: `Copy a file or directory into or out of a sandbox. One side is SANDBOX:PATH, and
the other is a path here, or - for stdin or stdout. If the destination is a
directory, the copy goes inside it. Copying a directory needs tar in the image.`,
		Example: "  warren cp data.csv dev:/srv/\n  warren cp dev:/srv/results .\n  warren cp dev:/etc/os-release -",
		Args:    arguments(2, 2),
		RunE: calling(func(ctx context.Context, c *client.Client, args []string) error {
			from, fromRemote := parseRemote(c, args[0])
			to, toRemote := parseRemote(c, args[1])
			switch {
			case fromRemote == toRemote:
				return errors.New("exactly one side must be SANDBOX:PATH; write ./a:b for a file here whose name has a colon")
			case toRemote:
				return to.put(ctx, args[0])
			}
			return from.get(ctx, args[1])
		}),
	}
}

// remote is a path in a sandbox.
type remote struct {
	client        *client.Client
	sandbox, path string
}

func parseRemote(c *client.Client, arg string) (remote, bool) {
	sandbox, file, ok := strings.Cut(arg, ":")
	isRemote := ok && sandbox != "" && !strings.Contains(sandbox, "/")
	return remote{client: c, sandbox: sandbox, path: cmp.Or(file, ".")}, isRemote
}

// isDir is false on any error, which the copy itself then meets and reports.
func (r remote) isDir(ctx context.Context) bool {
	_, err := r.client.Glob(ctx, r.sandbox, client.GlobQuery{Pattern: "*", Path: r.path, Limit: 1})
	return err == nil
}

func (r remote) put(ctx context.Context, local string) error {
	if local == "-" {
		return r.client.Upload(ctx, r.sandbox, r.path, os.Stdin, client.UploadOptions{})
	}
	f, err := os.Open(local)
	if err != nil {
		return err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return err
	}
	name := filepath.Base(local)
	if name != ".." && (strings.HasSuffix(r.path, "/") || r.isDir(ctx)) {
		r.path = path.Join(r.path, name)
	}
	if !info.IsDir() {
		return r.client.Upload(ctx, r.sandbox, r.path, f, client.UploadOptions{Mode: info.Mode().Perm()})
	}
	if err := r.run(ctx, client.Command{Argv: []string{"mkdir", "-p", "--", r.path}}); err != nil {
		return err
	}
	archive, w := io.Pipe()
	defer archive.Close()
	go func() { w.CloseWithError(tree.Pack(w, local)) }()
	if err := r.run(ctx, client.Command{Argv: []string{"tar", "-xof", "-", "-C", r.path}, Stdin: archive}); err != nil {
		return err
	}
	// Like an upload, the copy is on disk by the time it is reported as done.
	return r.run(ctx, client.Command{Argv: []string{"sync"}})
}

func (r remote) get(ctx context.Context, local string) error {
	local = destination(r.path, local)
	if local != "-" && r.isDir(ctx) {
		return unpackFrom(local, func(w io.Writer) error {
			return r.run(ctx, client.Command{Argv: []string{"tar", "-cf", "-", "-C", r.path, "."}, Stdout: w})
		})
	}
	f, err := r.client.Download(ctx, r.sandbox, r.path)
	if err != nil {
		return err
	}
	return save(f, local)
}

// destination returns where a copy of source goes, which is inside local if that is a directory.
func destination(source, local string) string {
	name := path.Base(source)
	info, err := os.Stat(local)
	intoDir := err == nil && info.IsDir() || strings.HasSuffix(local, "/")
	if local != "-" && name != ".." && intoDir {
		return filepath.Join(local, name)
	}
	return local
}

// save writes a download to a file here, or to stdout, and closes it.
func save(f *client.File, local string) error {
	defer f.Close()
	if local == "-" {
		_, err := io.Copy(os.Stdout, f)
		return err
	}
	return tree.Save(local, f, cmp.Or(f.Mode, 0o666))
}

// unpackFrom puts the tar that pack writes in a directory here.
func unpackFrom(local string, pack func(io.Writer) error) error {
	archive, w := io.Pipe()
	packed := make(chan error, 1)
	go func() {
		err := pack(w)
		w.CloseWithError(err)
		packed <- err
	}()
	err := tree.Unpack(archive, local)
	if err == nil {
		_, err = io.Copy(io.Discard, archive)
	}
	archive.CloseWithError(err)
	packErr := <-packed
	return cmp.Or(err, packErr)
}

func (r remote) run(ctx context.Context, command client.Command) error {
	result, err := r.client.Run(ctx, r.sandbox, command)
	if err == nil && result.ExitCode != 0 {
		err = warren.Errorf(warren.ErrInvalid, "exit code %d: %.2000s", result.ExitCode, strings.TrimSpace(result.Stderr))
	}
	if err != nil {
		return fmt.Errorf("copy a directory with the sandbox's %s: %w", command.Argv[0], err)
	}
	return nil
}
