package mcp

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
)

func snapshotTools() []tool {
	return []tool{define(about{
		name: "list_snapshots", title: "List snapshots", effect: reads, numbers: anyOffset,
		description: "List what create_sandbox can start from: images and prepared machines, some with programs already running. " +
			"Look here when the default may lack what the task needs.",
	}, Caller.listSnapshots)}
}

func (c Caller) listSnapshots(ctx context.Context, args paged) (result, error) {
	find := c.allSnapshots
	if len(c.Snapshots) > 0 {
		find = c.givenSnapshots
	}
	lines, err := find(ctx)
	if err != nil {
		return nil, err
	}
	return page(lines, args.Offset, "No snapshot is ready."), nil
}

func (c Caller) allSnapshots(ctx context.Context) (lines []string, _ error) {
	list, err := c.API.Snapshots(ctx, client.Filter{Status: string(warren.SnapshotReady)})
	for _, s := range list {
		// The id is always there, since two users can share snapshots of one name.
		ref := fmt.Sprintf("%s (an untagged %s)", s.ID, s.Name)
		if len(s.Tags) > 0 {
			ref = fmt.Sprintf("%s:%s (id %s)", s.Name, s.Tags[0], s.ID)
		}
		lines = append(lines, describeSnapshot(ref, s, s.Name == warren.DefaultSnapshot && len(s.Tags) > 0))
	}
	return lines, err
}

func (c Caller) givenSnapshots(ctx context.Context) (lines []string, _ error) {
	for i, ref := range c.Snapshots {
		switch s, err := c.API.Snapshot(ctx, ref); {
		case errors.Is(err, warren.ErrNotFound) && ref == warren.JupyterSnapshot:
			lines = append(lines, describeSnapshot(ref, s, i == 0))
		case errors.Is(err, warren.ErrNotFound):
			lines = append(lines, fmt.Sprintf("%s can't be used: %v", ref, err))
		case err != nil:
			return nil, err
		default:
			lines = append(lines, describeSnapshot(ref, s, i == 0))
		}
	}
	return lines, nil
}

func describeSnapshot(ref string, s warren.Snapshot, isDefault bool) string {
	facts := []string{ref}
	if isDefault {
		facts = append(facts, "the default")
	}
	if s.DockerImage != "" {
		facts = append(facts, fmt.Sprintf("from the image %.200q", s.DockerImage))
	}
	if s.MemorySnapshotSizeBytes > 0 {
		facts = append(facts, "starts with its programs running")
	}
	if s.Description != "" {
		facts = append(facts, fmt.Sprintf("described by %s as %.300q", s.CreatedBy, s.Description))
	}
	return strings.Join(facts, ", ")
}
