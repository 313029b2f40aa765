package tenant_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/lru"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node/tenant"
	"github.com/warren-sandbox/warren/node/vmm"
)

var must = testenv.Must

type cloner struct{}

func (cloner) Clone(ctx context.Context, src, dst string) error { return cowfs.Clone(ctx, src, dst) }
func (cloner) CloneBytes(path string) int64                     { return cowfs.Allocated(path) }

func (cloner) CloneWith(ctx context.Context, _ int64, clone func(context.Context) error) error {
	return clone(ctx)
}

func open(t *testing.T, dir string) *tenant.Store {
	s, err := tenant.Open(tenant.Config{Dir: dir, Cloner: cloner{}, Grew: func() {}})
	must(t, err)
	return s
}

func write(t *testing.T, dir, name string) string {
	path := filepath.Join(dir, name)
	must(t, os.MkdirAll(filepath.Dir(path), 0o700))
	must(t, os.WriteFile(path, []byte(name), 0o644))
	return path
}

func read(t *testing.T, path string) string {
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func inode(t *testing.T, path string) uint64 {
	var st syscall.Stat_t
	must(t, syscall.Stat(path, &st))
	return st.Ino
}

// use links to a tenant's file, as a machine does.
func use(t *testing.T, s *tenant.Store, id tenant.ID, source string) string {
	path, release, err := s.File(t.Context(), id, source)
	must(t, err)
	defer release()
	link := filepath.Join(t.TempDir(), "root")
	must(t, os.Link(path, link))
	return link
}

func TestMachinesShareAFileExactlyWhenTheyHaveOneTenant(t *testing.T) {
	type machine struct {
		tenant       tenant.ID
		source, link string
	}
	dice, dir, files := rand.New(rand.NewPCG(1, 1)), t.TempDir(), t.TempDir()
	s, sources := open(t, dir), []string{write(t, files, "one"), write(t, files, "two")}
	var running []machine
	for range 300 {
		switch action := dice.IntN(10); {
		case action == 0:
			s = open(t, dir)
		case action == 1:
			lru.Trim(s.Cached(), 0)
		case action == 2:
			s.Collect(func() []string { return nil })
		case action < 7 && len(running) > 0:
			must(t, os.Remove(running[0].link))
			running = running[1:]
		default:
			m := machine{tenant: tenant.ID(fmt.Sprint("user-", dice.IntN(3))), source: sources[dice.IntN(2)]}
			m.link = use(t, s, m.tenant, m.source)
			testenv.Equal(t, "the content", read(t, m.link), filepath.Base(m.source))
			for _, other := range running {
				testenv.Equal(t, "they share", inode(t, m.link) == inode(t, other.link), m.tenant == other.tenant && m.source == other.source)
			}
			running = append(running, m)
		}
	}
}

func TestTheFirstTenantNeedsNoCopy(t *testing.T) {
	s, source := open(t, t.TempDir()), write(t, t.TempDir(), "image")
	if err := syscall.Setxattr(source, "user.probe", []byte("1"), 0); err != nil {
		t.Skip("the filesystem keeps no extended attributes")
	}
	testenv.Equal(t, "ann's file", inode(t, use(t, s, "ann", source)), inode(t, source))
	s.Withhold(source)
	testenv.Equal(t, "after a restart that adopts her machine", inode(t, use(t, s, "ann", source)), inode(t, source))
	testenv.Equal(t, "it is another node's ann's too", inode(t, use(t, open(t, t.TempDir()), "ann", source)) == inode(t, source), false)
}

func TestAFileThatAnEarlierReleaseMappedIsNobodys(t *testing.T) {
	s, source := open(t, t.TempDir()), write(t, t.TempDir(), "image")
	s.Withhold(source)
	testenv.Equal(t, "ann maps it", inode(t, use(t, s, "ann", source)) == inode(t, source), false)
}

func TestSavedMemoryOnOneTemplateResumesOnAFileForEachTenant(t *testing.T) {
	s, saved := open(t, t.TempDir()), t.TempDir()
	write(t, saved, vmm.MemoryFile)
	write(t, saved, "state/devices")
	spec := vmm.Spec{Origin: vmm.Clone, Template: saved, Root: write(t, saved, vmm.RootFile)}
	mapped := map[uint64]bool{}
	for _, id := range []tenant.ID{"ann", "bob", "ann", "cy", "bob"} {
		own, release, err := s.Isolate(t.Context(), id, spec)
		must(t, err)
		memory := filepath.Join(own.Template, vmm.MemoryFile)
		testenv.Equal(t, "the files", read(t, memory)+" "+read(t, filepath.Join(own.Template, "state/devices")), "memory state/devices")
		mapped[inode(t, memory)], mapped[inode(t, own.Root)] = true, true
		release()
	}
	testenv.Equal(t, "the files mapped", len(mapped), 6)
}

func TestACopyGoesWithItsSourceOnceItIsUnused(t *testing.T) {
	s, source := open(t, t.TempDir()), write(t, t.TempDir(), "image")
	s.Withhold(source)
	link := use(t, s, "ann", source)
	s.Collect(func() []string { return nil })
	testenv.Equal(t, "copies, and those cached, while it is in use", []int{len(s.Copies()), len(s.Cached())}, []int{1, 0})
	must(t, os.Remove(link))
	s.Collect(func() []string { return []string{source} })
	testenv.Equal(t, "while its source is there", []int{len(s.Copies()), len(s.Cached())}, []int{1, 1})
	s.Collect(func() []string { return nil })
	testenv.Equal(t, "at the end", len(s.Copies()), 0)
}

func TestOnlyASnapshotThatItsOwnerSharedJoinsUsers(t *testing.T) {
	for _, c := range []struct {
		name                        string
		shared, shareDefault, joins bool
	}{
		{"mine", false, false, false},
		{"mine", false, true, false},
		{"mine", true, false, true},
		{warren.DefaultSnapshot, true, false, false},
		{warren.DefaultSnapshot, true, true, true},
	} {
		s, err := tenant.Open(tenant.Config{Dir: t.TempDir(), ShareDefault: c.shareDefault})
		must(t, err)
		snapshot := catalog.Snapshot{Snapshot: warren.Snapshot{ID: "id", Name: c.name, Shared: c.shared, CreatedBy: "ann"}}
		testenv.Equal(t, fmt.Sprintf("%+v", c), s.Of("ann", snapshot) == s.Of("bob", snapshot), c.joins)
	}
}
