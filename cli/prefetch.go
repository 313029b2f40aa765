package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

// prefetched is the outcome for one image.
type prefetched struct {
	Image    string `json:"image"`
	Snapshot string `json:"snapshot,omitempty"`
	Error    string `json:"error,omitempty"`
}

func prefetchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "prefetch [IMAGE...]", Short: "Pull images ahead of their first sandboxes",
		Long: `Pull images, several at a time, and print the snapshot of each. Those that
the node already has cost nothing, and one that fails doesn't stop the rest.`,
		Example: "  warren prefetch python:3.13 node:22\n  warren prefetch --file images.txt --registry work",
	}
	flags := cmd.Flags()
	file := flags.StringP("file", "f", "", "also read images from this `file`, one on a line, or - for stdin")
	registry := flags.String("registry", "", "pull with this `login`, from \"warren registry add\"")
	nodes := flags.StringArray("node", nil, "prepare the node of this `name`, in place of the one that answers (repeatable)")
	evictable := flags.Bool("evictable", false, evictableUsage)
	jobs := flags.IntP("jobs", "j", 4, "how many to fetch at once")
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, images []string) error {
		listed, err := readList(*file)
		if err != nil {
			return err
		}
		images = append(images, listed...)
		if len(images) == 0 || *jobs < 1 {
			return errors.New("name some images, or a --file that lists some; --jobs must be at least 1")
		}
		var login warren.Registry
		if *registry != "" {
			if login, err = c.Registry(ctx, *registry); err != nil {
				return err
			}
		}
		results := []*prefetched{}
		seen := map[string]bool{}
		for _, image := range images {
			if !seen[image] {
				results = append(results, &prefetched{Image: image})
			}
			seen[image] = true
		}
		var (
			fetches errgroup.Group
			done    atomic.Int64
		)
		fetches.SetLimit(*jobs)
		for _, r := range results {
			fetches.Go(func() error {
				s, err := snapshotOf(ctx, cmd, c, r.Image, login.ID)
				if err == nil {
					err = prefetchSnapshot(ctx, c, s.ID, *evictable, *nodes)
				}
				outcome := "is ready"
				if err != nil {
					r.Error, outcome = err.Error(), "failed"
				} else {
					r.Snapshot = s.Name
				}
				if ctx.Err() == nil {
					cmd.PrintErrf("[%d/%d] %s %s\n", done.Add(1), len(results), printable(r.Image), outcome)
				}
				return err
			})
		}
		failure := fetches.Wait()
		err = table(out, results, "IMAGE\tSNAPSHOT\tERROR", func(r *prefetched) []any { return []any{r.Image, r.Snapshot, r.Error} })
		if failure != nil {
			failed := slices.DeleteFunc(results, func(r *prefetched) bool { return r.Error == "" })
			return fmt.Errorf("%d of %d images failed", len(failed), len(seen))
		}
		return errors.Join(err, ctx.Err())
	})
	return cmd
}

// prefetchSnapshot prepares the named nodes for a snapshot, or with none the node that answers.
func prefetchSnapshot(ctx context.Context, c *client.Client, id string, evictable bool, nodes []string) error {
	if evictable {
		if _, err := c.UpdateSnapshot(ctx, id, client.SnapshotUpdate{Evictable: &evictable}); err != nil {
			return err
		}
	}
	if len(nodes) == 0 {
		return c.Prefetch(ctx, id)
	}
	return each(nodes, func(node string) error { return c.PrefetchOn(ctx, id, node) })
}

// readList returns a file's lines, less blank ones and comments.
func readList(path string) (items []string, err error) {
	if path == "" {
		return nil, nil
	}
	f := os.Stdin
	if path != "-" {
		if f, err = os.Open(path); err != nil {
			return nil, err
		}
		defer f.Close()
	}
	text, err := io.ReadAll(transform.NewReader(f, unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	for line := range strings.Lines(string(text)) {
		line, _, _ = strings.Cut(line, "#")
		items = append(items, strings.Fields(line)...)
	}
	return items, err
}

var notInSnapshotName = regexp.MustCompile(`[^a-z0-9._/-]+`)

// snapshotOf returns the caller's snapshot of an image, and makes one if there is none.
func snapshotOf(ctx context.Context, cmd *cobra.Command, c *client.Client, image, registryID string) (warren.Snapshot, error) {
	name := "image/" + notInSnapshotName.ReplaceAllString(strings.ToLower(image), "-")
	name = name[:min(len(name), 255)]
	// One that another user shares under this name could hold anything.
	s, err := c.Snapshot(ctx, name)
	if err == nil && s.Status == warren.SnapshotFailed && !s.Shared {
		_ = c.DeleteSnapshot(ctx, s.ID)
	}
	if err != nil || s.Shared || s.DockerImage != image || s.Status == warren.SnapshotFailed {
		if s, err = c.CreateSnapshot(ctx, client.SnapshotSpec{Name: name, Image: image, RegistryID: registryID}); err != nil {
			return s, fmt.Errorf("image %s: %w", image, err)
		}
	}
	s, err = awaitSnapshot(ctx, cmd, c, s)
	if s.Status == warren.SnapshotFailed {
		_ = c.DeleteSnapshot(ctx, s.ID)
		return s, errors.New(s.StatusMessage)
	}
	return s, err
}
