package assets

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren/internal/durable"
)

// stagePrefix starts the name of a directory in which a part is built.
const stagePrefix = ".setup-"

// builder fills the empty directory out, and says where the content came from.
// It may use the empty directory scratch as it likes.
type builder func(ctx context.Context, out, scratch string) (source string, err error)

// install builds a part and makes it the one that slot, a field of the
// manifest, names. If it fails, the part that was there stays current.
func (s *setup) install(ctx context.Context, kind string, slot **part, build builder) error {
	// Staging is on the assets' own disk: a rename can't cross filesystems,
	// and the system's temporary directory is often small.
	stage, err := os.MkdirTemp(s.Dir, stagePrefix)
	if err != nil {
		return err
	}
	defer os.RemoveAll(stage)
	out, scratch := filepath.Join(stage, "out"), filepath.Join(stage, "scratch")
	// apt downloads as a user of its own, who must be able to get in.
	if err := os.Chmod(stage, 0o755); err != nil {
		return err
	}
	for _, dir := range []string{out, scratch} {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	source, err := build(ctx, out, scratch)
	if err != nil {
		return err
	}
	p, err := finishPart(out, kind)
	if err != nil {
		return err
	}
	p.Source = source

	// Equal content keeps its inodes, which running machines share.
	if !slices.ContainsFunc(s.manifest.slots(), func(other **part) bool { return *other != nil && (*other).Dir == p.Dir }) {
		target := filepath.Join(s.Dir, p.Dir)
		if err := os.RemoveAll(target); err != nil {
			return err
		}
		if err := durable.Rename(out, target); err != nil {
			return err
		}
	}
	old := *slot
	*slot = p
	if err := s.manifest.write(s.Dir); err != nil {
		*slot = old
		return err
	}
	return nil
}

// finishPart makes the files in dir read-only and durable, and describes them.
func finishPart(dir, kind string) (*part, error) {
	p := &part{Files: map[string]file{}}
	all := sha256.New()
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		f, err := os.Open(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		defer f.Close()
		mode := fs.FileMode(0o755)
		if !entry.IsDir() {
			mode = 0o444
			if name == hypervisorFile {
				mode = 0o555
			}
			sum := sha256.New()
			size, err := io.Copy(sum, f)
			if err != nil {
				return err
			}
			p.Files[name] = file{Size: size, SHA256: hex.EncodeToString(sum.Sum(nil))}
			fmt.Fprintf(all, "%s %s\n", p.Files[name].SHA256, name)
		}
		if err := f.Chmod(mode); err != nil {
			return err
		}
		return f.Sync()
	})
	p.Dir = fmt.Sprintf("%s-%x", kind, all.Sum(nil)[:8])
	return p, err
}

// sweep removes replaced parts, and whatever a run that was killed left behind.
// It touches no name that Setup wouldn't have made.
func (s *setup) sweep() error {
	current := map[string]bool{}
	for _, slot := range s.manifest.slots() {
		if p := *slot; p != nil {
			current[p.Dir] = true
		}
	}
	entries, err := os.ReadDir(s.Dir)
	for _, entry := range entries {
		name := entry.Name()
		temporary := strings.HasPrefix(name, stagePrefix) || strings.HasPrefix(name, "."+manifestFile+".")
		if temporary || partDir.MatchString(name) && !current[name] {
			err = errors.Join(err, os.RemoveAll(filepath.Join(s.Dir, name)))
		}
	}
	return err
}

// lock waits until no other Setup is at work in the directory. Closing the
// result unlocks it, and so does the end of the process.
func (s *setup) lock(ctx context.Context) (io.Closer, error) {
	f, err := os.Open(s.Dir)
	if err != nil {
		return nil, err
	}
	for first := true; ; first = false {
		err := unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return f, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) {
			_ = f.Close()
			return nil, fmt.Errorf("lock %s: %w", s.Dir, err)
		}
		if first {
			s.Log.Info("waiting for another setup in " + s.Dir)
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			_ = f.Close()
			return nil, context.Cause(ctx)
		}
	}
}
