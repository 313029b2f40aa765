package wire

import (
	"io/fs"
	"time"

	"github.com/warren-sandbox/warren"
)

// MetadataPrefix begins the names of the extended attributes that are a file's metadata.
const MetadataPrefix = "user.e2b."

// Place is a path as a user who has logged in means it. "~" and a relative path start at the home of Run's
// user. An empty one is Run's working directory, or that home if there is none. A call at a place has root's
// rights, as E2B's users expect, and gives that user what it makes.
type Place struct {
	Path string           `json:"path"`
	Run  warren.RunConfig `json:"run"`
}

// Entry describes a name in a directory.
type Entry struct {
	// Path is absolute.
	Path string `json:"path"`
	// Mode, Size and ModTime are those of a link itself.
	Mode    fs.FileMode `json:"mode"`
	Size    int64       `json:"size"`
	ModTime time.Time   `json:"mod_time"`
	// Owner and Group are names, or numbers if they have none.
	Owner string `json:"owner"`
	Group string `json:"group"`
	// Target is the absolute path that a link leads to. TargetMode is nil if nothing is there.
	Target     string            `json:"target,omitempty"`
	TargetMode *fs.FileMode      `json:"target_mode,omitempty"`
	Metadata   map[string]string `json:"metadata,omitempty"`
}

// IsDir reports whether the entry is a directory, or leads to one.
func (e Entry) IsDir() bool { return e.Mode.IsDir() || e.TargetMode != nil && e.TargetMode.IsDir() }

// Verb is what an [EntryAction] does.
type Verb string

// The verbs. Those that make a name also make its parents.
const (
	VerbStat Verb = "stat"
	// VerbMakeDir is refused with [CodeExists] if the directory is there.
	VerbMakeDir Verb = "make_dir"
	// VerbMove renames to Other, which is read as the place's path is.
	VerbMove Verb = "move"
	// VerbLink makes a symbolic link to Other, in place of any file.
	VerbLink Verb = "link"
	// VerbRemove removes a directory with all that is in it. Its entry is empty, and a missing name is no error.
	VerbRemove Verb = "remove"
)

// EntryAction acts on one name.
type EntryAction struct {
	Place
	Verb  Verb   `json:"verb"`
	Other string `json:"other,omitempty"`
	// NoSync lets the guest answer before the change is on disk.
	NoSync bool `json:"no_sync,omitempty"`
	// Mode has the Unix permission bits of a new directory. Zero means 0755.
	Mode uint32 `json:"mode,omitempty"`
}

// ListEntries lists a directory, as match frames that each hold an [Entry]. Each directory comes before
// its own entries, which are in order of name. It follows no link under the place.
type ListEntries struct {
	Place
	// Depth is 1 for the directory's own entries.
	Depth int `json:"depth"`
}

// Watch reports what changes in a directory. After its reply comes a match frame for each [Change], until the host hangs up.
type Watch struct {
	Place
	Recursive bool `json:"recursive,omitempty"`
	// Entries has each change come with its entry, if that is still there.
	Entries bool `json:"entries,omitempty"`
	// Remote allows a directory on a network filesystem, where only the guest's own changes are seen.
	Remote bool `json:"remote,omitempty"`
	// Keep ends the call at its reply, and keeps the changes in the guest for [Changes].
	Keep bool `json:"keep,omitempty"`
}

// Watching says that a watch has begun. One that is kept has an id.
type Watching struct {
	ID string `json:"id,omitempty"`
}

// Changes takes what a kept watch has seen, as match frames. With End it ends the watch instead.
type Changes struct {
	ID  string `json:"id"`
	End bool   `json:"end,omitempty"`
}

// ChangeKind is what happened to a name.
type ChangeKind string

// The kinds of change. A rename is one of its old name, and a creation of its new one.
const (
	ChangeCreate     ChangeKind = "create"
	ChangeWrite      ChangeKind = "write"
	ChangeRemove     ChangeKind = "remove"
	ChangeRename     ChangeKind = "rename"
	ChangeAttributes ChangeKind = "attributes"
)

// Change is one thing that a watch has seen.
type Change struct {
	// Name is relative to the watched directory.
	Name  string     `json:"name"`
	Kind  ChangeKind `json:"kind"`
	Entry *Entry     `json:"entry,omitempty"`
}
