package template

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/warren-sandbox/warren/internal/lru"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node/boot"
	"github.com/warren-sandbox/warren/node/machine"
	"github.com/warren-sandbox/warren/node/tenant"
	"github.com/warren-sandbox/warren/node/vmm"
)

// stored returns a copy of a fixture. In v2, template a is ann's and b is nobody's yet.
func stored(t *testing.T, version string) string {
	dir := t.TempDir()
	testenv.Must(t, os.CopyFS(dir, os.DirFS("testdata/"+version)))
	return dir
}

func open(t *testing.T, dir, platform string) *Cache {
	c, err := Open(t.Context(), Config{Dir: dir, Booter: boot.Booter{Host: machine.Real(&vmm.Host{})}, Platform: platform})
	testenv.Must(t, err)
	return c
}

// taken returns the name of the template that a tenant gets, or "" if one must be built.
func taken(t *testing.T, c *Cache, id tenant.ID) string {
	found, err := c.take("key", id)
	testenv.Must(t, err)
	if found == nil {
		return ""
	}
	c.release(found)
	return filepath.Base(found.Dir)
}

func TestAManifestOfVersion2IsKeptOnItsPlatformAndDroppedOnAnother(t *testing.T) {
	dir := stored(t, "v2")
	c := open(t, dir, "platform")
	testenv.Equal(t, "the templates", c.Snapshots(), map[string]string{"a": "s", "b": "s"})
	testenv.Keeps(t, "testdata/v2/a/"+manifestFile, c.templates["key"]["ann"].manifest)

	open(t, dir, "another")
	left, _ := os.ReadDir(dir)
	testenv.Equal(t, "what is left", len(left), 0)
}

func TestATemplateOfVersion1IsDroppedSinceAllUsersSharedIt(t *testing.T) {
	dir := stored(t, "v1")
	open(t, dir, "platform")
	left, _ := os.ReadDir(dir)
	testenv.Equal(t, "what is left", len(left), 0)
}

func TestATemplateGoesToOneTenantEvenAcrossARestart(t *testing.T) {
	dir := stored(t, "v2")
	c := open(t, dir, "platform")
	testenv.Equal(t, "for ann, bob and cy", []string{taken(t, c, "ann"), taken(t, c, "bob"), taken(t, c, "cy")}, []string{"a", "b", ""})
	c = open(t, dir, "platform")
	testenv.Equal(t, "for cy, bob and ann", []string{taken(t, c, "cy"), taken(t, c, "bob"), taken(t, c, "ann")}, []string{"", "b", "a"})
}

func TestTheCacheKeepsOnlyTheLastUsedTemplateOfAKeptRecipe(t *testing.T) {
	c := open(t, stored(t, "v2"), "platform")
	taken(t, c, "bob")
	taken(t, c, "ann")
	lru.Trim(c.Cached(func(*Template) bool { return true }), 0)
	testenv.Equal(t, "the templates", c.Snapshots(), map[string]string{"a": "s"})
}
