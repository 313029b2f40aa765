package cli

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/bytesize"
)

const noLimit = "none"

func quotaCommand() *cobra.Command {
	ls := &cobra.Command{
		Use:     "ls",
		Aliases: []string{"list"},
		Short:   "Show your quota and your use of it, or for an admin everyone's",
		Args:    arguments(0, 0),
	}
	listed := withOutput(ls)
	ls.RunE = calling(func(ctx context.Context, c *client.Client, _ []string) error {
		quotas, err := c.Quotas(ctx)
		if err != nil {
			return err
		}
		return quotaTable(listed, quotas...)
	})
	return parent("quota", "Bound what each user may store and run", setQuotaCommand(), ls,
		onEach("rm USER...", "Remove users' own limits (admins only)", cobra.NoFileCompletions, (*client.Client).DeleteQuota))
}

func setQuotaCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "set USER", Short: "Change a user's limits, or with '*' those of every user who has none (admins only)", Args: arguments(1, 1),
		Example: "  warren quota set '*' --sandboxes 50 --memory 64GiB\n  warren quota set ci --sandboxes none",
	}
	flags := cmd.Flags()
	flags.String("sandboxes", "", "the `count` of sandboxes, running or not, or none")
	flags.String("vcpus", "", "the `count` of processors of those that run, or none")
	flags.String("memory", "", "the `size` of the memory of those that run, or none")
	flags.String("disk", "", "the `size` of all that they store: disks, saved memory, snapshots, volumes and interpreters, or none")
	out := withOutput(cmd)
	cmd.RunE = calling(func(ctx context.Context, c *client.Client, args []string) error {
		q, err := c.Quota(ctx, args[0])
		if err != nil {
			return err
		}
		given := false
		limits := map[string]**int64{
			"sandboxes": &q.Limits.Sandboxes, "vcpus": &q.Limits.VCPUs, "memory": &q.Limits.MemBytes, "disk": &q.Limits.FSCapacityBytes,
		}
		for name, limit := range limits {
			if !flags.Changed(name) {
				continue
			}
			given = true
			if *limit, err = parseLimit(flags.Lookup(name).Value.String(), name == "memory" || name == "disk"); err != nil {
				return fmt.Errorf("--%s: %w", name, err)
			}
		}
		if !given {
			return errors.New("give --sandboxes, --vcpus, --memory or --disk")
		}
		if q, err = c.SetQuota(ctx, q.User, q.Limits); err != nil {
			return err
		}
		if out.json {
			return out.value(q, "")
		}
		return quotaTable(out, q)
	})
	return cmd
}

func parseLimit(text string, isSize bool) (*int64, error) {
	if text == noLimit {
		return nil, nil
	}
	if isSize {
		var size bytesize.Size
		err := size.Set(text)
		return new(int64(size)), err
	}
	number, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return nil, fmt.Errorf("%q is not a whole number, or %s", text, noLimit)
	}
	return &number, nil
}

func quotaTable(out *output, quotas ...warren.Quota) error {
	return table(out, quotas, "USER\tSANDBOXES\tVCPUS\tMEMORY\tDISK\tDISK USED BY", func(q warren.Quota) []any {
		return []any{
			q.User,
			usedOf[int64](q.Used.Sandboxes, q.Limits.Sandboxes),
			usedOf[int64](q.Used.VCPUs, q.Limits.VCPUs),
			usedOf[bytesize.Size](q.Used.MemBytes, q.Limits.MemBytes),
			usedOf[bytesize.Size](q.Used.FSCapacityBytes, q.Limits.FSCapacityBytes),
			storageByKind(q),
		}
	})
}

func storageByKind(q warren.Quota) string {
	var parts []string
	for _, kind := range slices.Sorted(maps.Keys(q.UsedBy)) {
		name := strings.ReplaceAll(string(kind), "_", " ")
		parts = append(parts, fmt.Sprint(name, " ", bytesize.Size(q.UsedBy[kind].FSCapacityBytes)))
	}
	return strings.Join(parts, ", ")
}

// usedOf shows an amount in the unit T, with its limit if it has one.
func usedOf[T ~int64](used int64, limit *int64) string {
	if limit == nil {
		return fmt.Sprint(T(used))
	}
	return fmt.Sprint(T(used), " of ", T(*limit))
}
