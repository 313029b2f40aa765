package cli

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

// uploadsAtOnce lets a directory's small files share their waits for the disk.
const uploadsAtOnce = 8

func volumeCpCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "cp SOURCE DESTINATION",
		Short: "Copy a file or directory into or out of a volume",
		Long: `Copy a file or directory into or out of a volume, with no sandbox. One side is
VOLUME:PATH, and the other is a path here, or - for stdin or stdout. If the
destination is a directory, the copy goes inside it.`,
		Example: "  warren volume cp ./dataset data:/\n  warren volume cp data:/results.csv .",
		Args:    arguments(2, 2),
		RunE: calling(func(ctx context.Context, c *client.Client, args []string) error {
			from, fromVolume := parseInVolume(c, args[0])
			to, toVolume := parseInVolume(c, args[1])
			switch {
			case fromVolume == toVolume:
				return errors.New("exactly one side must be VOLUME:PATH; write ./a:b for a file here whose name has a colon")
			case toVolume:
				return to.put(ctx, args[0])
			}
			return from.get(ctx, args[1])
		}),
	}
}

func volumeFilesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "files VOLUME[:PATH]", Short: "List a directory of a volume",
		Args: arguments(1, 1), ValidArgsFunction: completing(1, volumeNames),
	}
	depth := cmd.Flags().Int("depth", 1, "the `levels` of directories to list")
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		volume, dir, _ := strings.Cut(args[0], ":")
		listing, err := c.VolumeFiles(ctx, volume, cmp.Or(dir, "/"), *depth)
		if err != nil {
			return err
		}
		if listing.Truncated {
			cmd.PrintErrf("warren: there are more than these %d\n", len(listing.Files))
		}
		return table(out, listing.Files, "PATH\tTYPE\tMODE\tOWNER\tSIZE\tMODIFIED\tTARGET", func(f warren.VolumeFile) []any {
			owner := fmt.Sprint(f.UID, ":", f.GID)
			return []any{f.Path, f.Type, fmt.Sprintf("%04o", f.Mode), owner, bytesize.Size(f.SizeBytes), ago(f.ModifiedAt), f.Target}
		})
	})
	return cmd
}

func volumeRemoveFilesCommand() *cobra.Command {
	remove := func(c *client.Client, ctx context.Context, arg string) error {
		at, isInVolume := parseInVolume(c, arg)
		if !isInVolume {
			return fmt.Errorf("%q must be VOLUME:PATH", arg)
		}
		return c.RemoveFromVolume(ctx, at.volume, at.path)
	}
	return onEach("rm-files VOLUME:PATH...", "Remove files, or whole directories, from volumes", cobra.NoFileCompletions, remove)
}

// inVolume is a path in a volume.
type inVolume struct {
	client       *client.Client
	volume, path string
}

func parseInVolume(c *client.Client, arg string) (inVolume, bool) {
	r, isRemote := parseRemote(c, arg)
	return inVolume{client: c, volume: r.sandbox, path: r.path}, isRemote
}

func (v inVolume) under(name string) inVolume {
	v.path = path.Join(v.path, name)
	return v
}

// isDir follows a link. It is false on any error, which the copy itself then meets and reports.
func (v inVolume) isDir(ctx context.Context) bool {
	_, err := v.client.VolumeFiles(ctx, v.volume, v.path, 1)
	return err == nil
}

func (v inVolume) put(ctx context.Context, local string) error {
	if local == "-" {
		return v.client.UploadToVolume(ctx, v.volume, v.path, os.Stdin, client.VolumeFileOptions{})
	}
	info, err := os.Stat(local)
	if err != nil {
		return err
	}
	name := filepath.Base(local)
	if name != ".." && (strings.HasSuffix(v.path, "/") || v.isDir(ctx)) {
		v = v.under(name)
	}
	if info.IsDir() {
		return v.putDir(ctx, local)
	}
	return v.putFile(ctx, local, info.Mode())
}

func (v inVolume) putFile(ctx context.Context, local string, mode fs.FileMode) error {
	f, err := os.Open(local)
	if err != nil {
		return err
	}
	defer f.Close()
	return v.client.UploadToVolume(ctx, v.volume, v.path, f, client.VolumeFileOptions{Mode: mode})
}

func (v inVolume) putDir(ctx context.Context, dir string) error {
	uploads, ctx := errgroup.WithContext(ctx)
	uploads.SetLimit(uploadsAtOnce)
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		to, local := v.under(name), filepath.Join(dir, name)
		switch info.Mode().Type() {
		case fs.ModeDir:
			return v.client.MakeVolumeDir(ctx, v.volume, to.path, client.VolumeFileOptions{Mode: info.Mode()})
		case fs.ModeSymlink:
			target, err := os.Readlink(local)
			if err != nil {
				return err
			}
			return v.client.MakeVolumeLink(ctx, v.volume, to.path, target)
		case 0:
			uploads.Go(func() error { return to.putFile(ctx, local, info.Mode()) })
			return nil
		}
		return fmt.Errorf("%s is a device, a pipe or a socket, which can't be copied", local)
	})
	return cmp.Or(uploads.Wait(), err)
}

func (v inVolume) get(ctx context.Context, local string) error {
	local = destination(v.path, local)
	if local != "-" && v.isDir(ctx) {
		return unpackFrom(local, func(w io.Writer) error {
			archive := tar.NewWriter(w)
			err := v.pack(ctx, archive, ".")
			return cmp.Or(err, archive.Close())
		})
	}
	f, err := v.client.DownloadFromVolume(ctx, v.volume, v.path)
	if err != nil {
		return err
	}
	return save(f, local)
}

// pack adds what is in a directory under v to an archive, whose unpacking then keeps a guest's names and links from leading elsewhere.
func (v inVolume) pack(ctx context.Context, archive *tar.Writer, dir string) error {
	listing, err := v.client.VolumeFiles(ctx, v.volume, v.under(dir).path, 1)
	if err != nil {
		return err
	}
	if listing.Truncated {
		return fmt.Errorf("%s has over %d entries; attach the volume to a sandbox, and use `warren cp`", v.under(dir).path, len(listing.Files))
	}
	for _, file := range listing.Files {
		if err := v.packEntry(ctx, archive, path.Join(dir, path.Base(file.Path)), file); err != nil {
			return err
		}
	}
	return nil
}

func (v inVolume) packEntry(ctx context.Context, archive *tar.Writer, name string, file warren.VolumeFile) error {
	header := &tar.Header{Name: name, Mode: int64(file.Mode), Linkname: file.Target}
	switch file.Type {
	case warren.Directory:
		header.Typeflag = tar.TypeDir
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		return v.pack(ctx, archive, name)
	case warren.Symlink:
		header.Typeflag = tar.TypeSymlink
		return archive.WriteHeader(header)
	case warren.RegularFile:
		f, err := v.client.DownloadFromVolume(ctx, v.volume, v.under(name).path)
		if err != nil {
			return err
		}
		defer f.Close()
		header.Size = f.Size
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		_, err = io.Copy(archive, f)
		return err
	}
	return fmt.Errorf("%s is a device, a pipe or a socket, which can't be copied", file.Path)
}
