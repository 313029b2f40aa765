package e2b

import (
	"context"
	"errors"
	"io/fs"
	"path"

	"connectrpc.com/connect"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/e2b/internal/envd"
	"github.com/warren-sandbox/warren/guest/wire"
)

func (s *Server) filesystemRoutes() map[string]guestHandler {
	const service = "POST /filesystem.Filesystem/"
	return map[string]guestHandler{
		service + "Stat":             unary(acting(wire.VerbStat)),
		service + "MakeDir":          unary(acting(wire.VerbMakeDir)),
		service + "Move":             unary(move),
		service + "Remove":           unary(remove),
		service + "ListDir":          unary(listDir),
		service + "WatchDir":         streaming(s.Closing, watchDir),
		service + "CreateWatcher":    unary(createWatcher),
		service + "GetWatcherEvents": unary(watcherEvents),
		service + "RemoveWatcher":    unary(removeWatcher),
	}
}

func (c call) at(path string) wire.Place { return wire.Place{Path: path, Run: c.Run} }

func entryOf(e wire.Entry) *envd.Entry {
	shown := &envd.Entry{
		Name: path.Base(e.Path), Path: e.Path, Size: e.Size, Mode: uint32(e.Mode.Perm()), Permissions: e.Mode.String(),
		Owner: e.Owner, Group: e.Group, ModifiedTime: timestamppb.New(e.ModTime), Metadata: e.Metadata,
	}
	if !shown.GetModifiedTime().IsValid() {
		shown.ModifiedTime = &timestamppb.Timestamp{}
	}
	if e.Mode.Type() == fs.ModeSymlink {
		shown.IsSymlink, shown.SymlinkTarget = true, &e.Target
	}
	// The SDKs leave out what has no type, so a device or a pipe counts as a file.
	switch {
	case e.IsDir():
		shown.Type = envd.Entry_FILE_TYPE_DIRECTORY
	case shown.GetIsSymlink() && e.TargetMode == nil:
		shown.Type = envd.Entry_FILE_TYPE_SYMLINK
	default:
		shown.Type = envd.Entry_FILE_TYPE_FILE
	}
	return shown
}

func acting(verb wire.Verb) func(context.Context, call, *envd.Path) (*envd.OneEntry, error) {
	return func(ctx context.Context, c call, req *envd.Path) (*envd.OneEntry, error) {
		entry, err := c.Guest.Act(ctx, wire.EntryAction{Place: c.at(req.GetPath()), Verb: verb})
		return &envd.OneEntry{Entry: entryOf(entry)}, err
	}
}

func move(ctx context.Context, c call, req *envd.Move) (*envd.OneEntry, error) {
	if req.GetSource() == "" || req.GetDestination() == "" {
		return nil, warren.Invalidf("", "a move needs a source and a destination")
	}
	entry, err := c.Guest.Act(ctx, wire.EntryAction{Place: c.at(req.GetSource()), Verb: wire.VerbMove, Other: req.GetDestination()})
	return &envd.OneEntry{Entry: entryOf(entry)}, err
}

func remove(ctx context.Context, c call, req *envd.Path) (*envd.Nothing, error) {
	if req.GetPath() == "" {
		// It would mean the working directory, with all that is in it.
		return nil, warren.Invalidf("path", "path is empty")
	}
	_, err := c.Guest.Act(ctx, wire.EntryAction{Place: c.at(req.GetPath()), Verb: wire.VerbRemove})
	return &envd.Nothing{}, err
}

func listDir(ctx context.Context, c call, req *envd.Tree) (*envd.Entries, error) {
	entries, truncated, err := c.Guest.ListEntries(ctx, wire.ListEntries{Place: c.at(req.GetPath()), Depth: max(int(req.GetDepth()), 1)})
	if truncated {
		return nil, errLongList
	}
	shown := &envd.Entries{}
	for _, entry := range entries {
		shown.Entries = append(shown.Entries, entryOf(entry))
	}
	return shown, err
}

func watchOf(c call, req *envd.Watch) wire.Watch {
	return wire.Watch{
		Place: c.at(req.GetPath()), Recursive: req.GetRecursive(), Entries: req.GetIncludeEntry(), Remote: req.GetAllowNetworkMounts(),
	}
}

var changeTypes = map[wire.ChangeKind]envd.Change_Type{
	wire.ChangeCreate:     envd.Change_EVENT_TYPE_CREATE,
	wire.ChangeWrite:      envd.Change_EVENT_TYPE_WRITE,
	wire.ChangeRemove:     envd.Change_EVENT_TYPE_REMOVE,
	wire.ChangeRename:     envd.Change_EVENT_TYPE_RENAME,
	wire.ChangeAttributes: envd.Change_EVENT_TYPE_CHMOD,
}

func changeOf(c wire.Change) *envd.Change {
	shown := &envd.Change{Name: c.Name, Type: changeTypes[c.Kind]}
	if c.Entry != nil {
		shown.Entry = entryOf(*c.Entry)
	}
	return shown
}

func watchDir(ctx context.Context, c call, req *envd.Watch, out *connect.ServerStream[envd.Sighting]) error {
	watch, err := c.Guest.Watch(ctx, watchOf(c, req))
	if err != nil {
		return err
	}
	defer watch.Close()
	if err := out.Send(&envd.Sighting{Kind: &envd.Sighting_Start{Start: &envd.Nothing{}}}); err != nil {
		return err
	}
	return relay(ctx, out, &envd.Sighting{Kind: &envd.Sighting_Keepalive{Keepalive: &envd.Nothing{}}}, func() (*envd.Sighting, error) {
		change, err := watch.Next()
		return &envd.Sighting{Kind: &envd.Sighting_Filesystem{Filesystem: changeOf(change)}}, err
	})
}

func createWatcher(ctx context.Context, c call, req *envd.Watch) (*envd.Watcher, error) {
	id, err := c.Guest.KeepWatch(ctx, watchOf(c, req))
	return &envd.Watcher{WatcherId: id}, err
}

func watcherEvents(ctx context.Context, c call, req *envd.Watcher) (*envd.Changes, error) {
	changes, truncated, err := c.Guest.Changes(ctx, wire.Changes{ID: req.GetWatcherId()})
	if truncated {
		return nil, connect.NewError(connect.CodeDataLoss, errors.New("there were too many changes, and some were lost"))
	}
	shown := &envd.Changes{}
	for _, change := range changes {
		shown.Events = append(shown.Events, changeOf(change))
	}
	return shown, err
}

func removeWatcher(ctx context.Context, c call, req *envd.Watcher) (*envd.Nothing, error) {
	_, _, err := c.Guest.Changes(ctx, wire.Changes{ID: req.GetWatcherId(), End: true})
	return &envd.Nothing{}, err
}
