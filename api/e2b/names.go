package e2b

import (
	"cmp"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/node/blueprint"
)

// This file has the way from E2B's names of templates to snapshots.

const (
	baseTemplate = "base"
	// baseImage is what the SDKs build on unless they are told otherwise, and what E2B makes its base template of.
	baseImage  = "e2bdev/base"
	defaultTag = "default"
	latestTag  = "latest"
)

// builtIn has the snapshot of each template that every user has.
var builtIn = map[string]string{baseTemplate: warren.DefaultSnapshot, "code-interpreter-v1": warren.JupyterSnapshot}

// templateOf returns E2B's name for a snapshot's.
func templateOf(snapshot string) string {
	for template, name := range builtIn {
		if name == snapshot {
			return template
		}
	}
	return snapshot
}

// swapTag turns a tag of either protocol into the other's. Each has its own for a name that is given alone.
func swapTag(tag string) string {
	return cmp.Or(map[string]string{defaultTag: latestTag, latestTag: defaultTag}[tag], tag)
}

func swapTags(tags []string) []string {
	swapped := make([]string, len(tags))
	for i, tag := range tags {
		swapped[i] = swapTag(tag)
	}
	return swapped
}

// splitName reads name or name:tag. The tag is E2B's, and empty if there is none.
func splitName(ref string) (name, tag string, _ error) {
	name, tag, tagged := strings.Cut(strings.TrimSpace(ref), ":")
	if name == "" || tagged && tag == "" {
		return "", "", warren.Invalidf("name", "%.300q is not a template's name, like my-template or my-template:v1", ref)
	}
	return strings.ToLower(name), tag, nil
}

// origin is what a sandbox or a build starts from.
type origin struct {
	// ref is the snapshot's id, or the name of one of the system's.
	ref string
	// snapshot is zero for one of the system's, and user is then that of its commands.
	snapshot warren.Snapshot
	user     string
}

// resolve finds a template that is ready. One that another user shares is found only by
// its snapshot's id, since harnesses take any template that has the name that they expect.
func (s *Server) resolve(caller control.Caller, ref string) (origin, error) {
	name, tag, err := splitName(ref)
	if err != nil {
		return origin{}, err
	}
	family := s.Control.Snapshots.Own(caller, name)
	if control.IsID(name) {
		snapshot, err := s.Control.Snapshots.Get(caller, name)
		if err == nil && (snapshot.Shared || snapshot.CreatedBy == caller.User) {
			family, tag = []warren.Snapshot{snapshot}, name
		}
	}
	if snapshot, found := pick(family, tag); found {
		return origin{ref: snapshot.ID, snapshot: snapshot}, nil
	}
	if system := builtIn[templateOf(name)]; system != "" && slices.Contains([]string{"", defaultTag, latestTag}, tag) {
		return origin{ref: system, user: blueprint.RecipeUser}, nil
	}
	return origin{}, errNoTemplate(ref)
}

// errNoTemplate has the words by which harnesses know to wait for a build.
func errNoTemplate(ref string) error {
	return warren.Errorf(warren.ErrNotFound, "the template %.300q does not exist, or has no build that is ready", ref)
}

// pick finds the snapshot that is ready, and has E2B's tag or that id.
func pick(family []warren.Snapshot, tag string) (_ warren.Snapshot, found bool) {
	wanted := swapTag(cmp.Or(tag, defaultTag))
	for _, snapshot := range family {
		if snapshot.Status == warren.SnapshotReady && (slices.Contains(snapshot.Tags, wanted) || strings.EqualFold(snapshot.ID, tag)) {
			return snapshot, true
		}
	}
	return warren.Snapshot{}, false
}
