package catalog

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
)

// raise is the command that makes its own version the cluster version.
type raise struct {
	// Readers are the nodes that were seen to read that version.
	Readers []string `json:"readers"`
}

// Version returns the cluster version: the format in which every node writes commands and Raft snapshots.
// It is [OldestWritten] until every node reads [FormatVersion], and it never goes down.
//
// A field that a version added has a tag like since:"8". A change that sets it before the cluster
// is at that version gets a [warren.ErrConflict], which names the node that is in the way.
func (c *Catalog) Version() int {
	c.state.mu.RLock()
	defer c.state.mu.RUnlock()
	return c.state.version
}

// RaiseVersion raises the cluster version to [FormatVersion] if every node reads that, and otherwise does nothing.
// A node that doesn't answer holds it back, since it may return with the release that it had.
func (c *Catalog) RaiseVersion(ctx context.Context) error {
	if c.Version() >= FormatVersion {
		return nil
	}
	readers, obstacle := c.readersOf(FormatVersion)
	if obstacle != "" {
		return nil
	}
	err := c.propose(ctx, command{Version: FormatVersion, RaiseVersion: &raise{Readers: readers}})
	if errors.Is(err, errStale) {
		return nil
	}
	return err
}

// raiseAlone raises the version of a node that has no cluster, and so no leader's duties. If the disk is
// too full for that, the node must still open to be cleared, and the version is raised once there is room.
func (c *Catalog) raiseAlone(ctx context.Context) error {
	err := c.RaiseVersion(ctx)
	if !errors.Is(err, warren.ErrNoCapacity) {
		return err
	}
	c.room.workers.Go(func() {
		for c.RaiseVersion(c.store.stopped) != nil {
			select {
			case <-c.store.stopped.Done():
				return
			case <-time.After(time.Second):
			}
		}
	})
	return nil
}

// readersOf returns the nodes that follow the log if all read that version. Otherwise it describes one that may not.
func (c *Catalog) readersOf(version int) (readers []string, obstacle string) {
	readers = []string{c.node}
	for _, n := range c.Members() {
		if n.Name == c.node || !n.followsLog() {
			continue
		}
		reads := 0
		if c.cfg.Reads != nil {
			reads = c.cfg.Reads(n.Name)
		}
		switch {
		case reads == 0:
			return nil, fmt.Sprintf("node %s doesn't answer, and may run an older one; upgrade and start it, or remove it", n.Name)
		case reads < version:
			return nil, fmt.Sprintf("node %s runs an older one; upgrade it first", n.Name)
		}
		readers = append(readers, n.Name)
	}
	return readers, ""
}

// followsLog is false for a node that has to join again, when its release is checked.
func (n Node) followsLog() bool { return n.Key != "" && !n.Removed }

func (s *state) raiseVersion(version int, r raise, index uint64) error {
	if version <= s.version {
		return nil
	}
	for _, n := range s.nodes.rows {
		if n.followsLog() && !slices.Contains(r.Readers, n.Name) {
			// It joined after the others were asked.
			return errStale
		}
	}
	if s.version < 8 {
		s.clearDefaultTimers(index)
		s.keepImages(index)
	}
	s.version = version
	return nil
}

// checkVersion refuses a command that a node of the cluster may be unable to read.
func (c *Catalog) checkVersion(ctx context.Context, cmd command) error {
	version := c.Version()
	if version >= FormatVersion {
		return nil
	}
	field := newerField(reflect.ValueOf(cmd), version)
	if field == "" {
		return nil
	}
	// The last node may have been upgraded a moment ago.
	if err := c.RaiseVersion(ctx); err != nil {
		return err
	}
	if c.Version() >= FormatVersion {
		return nil
	}
	_, obstacle := c.readersOf(FormatVersion)
	if obstacle == "" {
		obstacle = "the cluster's nodes have just changed; try again"
	}
	return warren.Errorf(warren.ErrConflict, "%s needs this release on every node, and %s", field, obstacle)
}

// newerField names a field in v, at any depth, that is set although the version lacks it. It returns "" if there is none.
func newerField(v reflect.Value, version int) string {
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return newerField(v.Elem(), version)
	case reflect.Slice, reflect.Array, reflect.Map:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			return ""
		}
		for _, element := range v.Seq2() {
			if name := newerField(element, version); name != "" {
				return name
			}
		}
	case reflect.Struct:
		return newerFieldOfStruct(v, version)
	}
	return ""
}

func newerFieldOfStruct(v reflect.Value, version int) string {
	if v.Type() == reflect.TypeFor[warren.AccessControl]() && version < 8 {
		// Version 7 has the field, but takes an empty list for none, which allows everything.
		list := v.FieldByName("AllowList")
		if !list.IsNil() && list.Len() == 0 {
			return "an empty allow_list"
		}
	}
	for i := range v.NumField() {
		field, value := v.Type().Field(i), v.Field(i)
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "-" || !field.IsExported() && !field.Anonymous || omitted(value, options) {
			continue
		}
		since, _ := strconv.Atoi(field.Tag.Get("since"))
		if since > version {
			return name
		}
		if inner := newerField(value, version); inner != "" {
			return inner
		}
	}
	return ""
}

// omitted reports whether a field with those JSON options holds nothing.
func omitted(value reflect.Value, options string) bool {
	collection := value.Kind() == reflect.Slice || value.Kind() == reflect.Map
	return value.IsZero() || collection && value.Len() == 0 && strings.Contains(options, "omitempty")
}
