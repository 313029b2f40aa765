package mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

// chooseSnapshot compares names as they were given, so that no other spelling needs to be thought of.
func (c Caller) chooseSnapshot(ctx context.Context, asked string) (string, error) {
	if len(c.Snapshots) == 0 {
		return asked, nil
	}
	asked = cmp.Or(asked, c.Snapshots[0])
	if !slices.Contains(c.Snapshots, asked) {
		return "", fmt.Errorf("snapshot %.140q is not one that you were given; use %s", asked, strings.Join(c.Snapshots, " or "))
	}
	if asked == warren.JupyterSnapshot {
		// It is built at its first use, and no user can take its name.
		return asked, nil
	}
	s, err := c.API.Snapshot(ctx, asked)
	if err != nil || strings.EqualFold(s.ID, asked) || s.Name == warren.DefaultSnapshot {
		return s.ID, err
	}
	// Any user can share a snapshot under the same name.
	own, err := c.API.Snapshots(ctx, client.Filter{Own: true, NameContains: s.Name})
	if err == nil && !slices.ContainsFunc(own, func(o warren.Snapshot) bool { return o.ID == s.ID }) {
		err = fmt.Errorf("snapshot %.140q belongs to %s, so the user must give this server its id, and not its name", asked, s.CreatedBy)
	}
	return s.ID, err
}

// mayEnter keeps a model that was given snapshots out of the sandboxes that others share with its
// user. They need no consent for that, and such a sandbox could have any network.
func (c Caller) mayEnter(ctx context.Context, ref string) error {
	if len(c.Snapshots) == 0 {
		return nil
	}
	sb, err := c.API.Sandbox(ctx, ref)
	if err != nil || !strings.EqualFold(sb.ID, ref) {
		// A name only ever means one's own.
		return err
	}
	if own, err := c.API.Sandbox(ctx, sb.Name); err != nil && !errors.Is(err, warren.ErrNotFound) {
		return err
	} else if own.ID != sb.ID {
		return fmt.Errorf("sandbox %s belongs to %s, and you may use only the user's own", sb.ID, sb.CreatedBy)
	}
	return nil
}
