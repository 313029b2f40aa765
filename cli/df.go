package cli

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

func dfCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "df", Short: "Show what the node's disk holds, and what is shared", Args: arguments(0, 0),
		Long: `Show what the node's disk holds. It needs an admin key.

SIZE is what each item would take alone. SHARED is the part of that which other
items hold too, and OWN the rest: about what removing it would free.`,
	}
	verbose := cmd.Flags().BoolP("verbose", "v", false, "list every item")
	out := withOutput(cmd)
	node := cmd.Flags().String("node", "", "ask about the node of this `name`, in place of the one that answers")
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, _ []string) error {
		s, err := c.NodeStorage(ctx, *node)
		if err != nil {
			return err
		}
		if out.json {
			return out.value(s, "")
		}
		rows := s.Items
		header := "KIND\tSIZE\tSHARED\tOWN\tNAME\tID"
		kinds, counts, apart := byKind(s.Items)
		if !*verbose {
			rows = kinds
			header = "KIND\tSIZE\tSHARED\tOWN\tCOUNT"
		}
		err = table(out, rows, header, func(item warren.StorageItem) []any {
			own := item.Bytes - item.SharedBytes
			cells := []any{item.Kind, bytesize.Size(item.Bytes), bytesize.Size(item.SharedBytes), bytesize.Size(own)}
			if *verbose {
				return append(cells, item.Name, item.ID)
			}
			return append(cells, counts[item.Kind])
		})
		if err != nil {
			return err
		}
		summary := fmt.Sprintf("\nTogether they take %s, against %s if nothing were shared. %s of %s is free.",
			bytesize.Size(s.UsedBytes), bytesize.Size(apart), bytesize.Size(s.FreeBytes), bytesize.Size(s.TotalBytes))
		summary += fmt.Sprintf("\nThe cache holds %s of its %s.", bytesize.Size(s.CacheBytes), bytesize.Size(s.CacheLimitBytes))
		if !s.Reflinks {
			summary += "\nThe filesystem has no reflinks, so each fork and snapshot copies its disk. The node's log says how to get them."
		}
		return out.value(nil, summary)
	})
	return cmd
}

// byKind adds up the items of each kind, and all of them.
func byKind(items []warren.StorageItem) (kinds []warren.StorageItem, counts map[string]int, total int64) {
	counts = map[string]int{}
	for _, item := range items {
		counts[item.Kind]++
		if counts[item.Kind] == 1 {
			kinds = append(kinds, warren.StorageItem{Kind: item.Kind})
		}
		sum := &kinds[slices.IndexFunc(kinds, func(k warren.StorageItem) bool { return k.Kind == item.Kind })]
		sum.Bytes += item.Bytes
		sum.SharedBytes += item.SharedBytes
		total += item.Bytes
	}
	return kinds, counts, total
}
