package assets

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/chrelease"
)

// Config says what [Setup] puts where.
type Config struct {
	Dir string
	// Kernel is the operator's kernel, ELF or bzImage. Empty means the one
	// already there, or else Debian's.
	Kernel string
	// KernelModules holds Kernel's modules. Empty means that none are needed.
	KernelModules string
	// TunedKernel is "none", or the path of the kernel that `make kernel` builds. Empty
	// keeps any that is there. An operator's own kernel wins over it.
	TunedKernel string
	// Hypervisor is "auto" (also when empty), "none", a path, or a URL that
	// serves the official binary of a release that Warren knows.
	Hypervisor string
	// CheckHypervisor says why the program at a path that the operator gave is unfit.
	CheckHypervisor func(ctx context.Context, a *Assets, path string) error
	// Engine is "auto", "none" (also when empty), or the path of the interpreters' engine.
	Engine string
	// Terminal is "auto", "none" (also when empty), or the path of the archive of [TerminalPackage].
	Terminal string
	// Tools is "auto", which gets the programs of the tools disk, or "none" (also when empty), which keeps any that are there.
	Tools string
	// Jupyter is "auto", which builds the image that has Jupyter's kernels, or "none" (also when empty), which keeps any that is there.
	Jupyter string
	// DebianMirror is the URL of a Debian archive, whose security archive is at
	// the same URL with "-security" added. Empty means Debian's own.
	DebianMirror string
	// Refresh fetches the kernel and Docker, and builds the images again.
	Refresh bool
	// Log gets progress, and a warning for each part that is left out.
	Log *slog.Logger
}

// setup is the state of one run of [Setup].
type setup struct {
	Config
	manifest manifest
	// preferred and fallback are the hypervisors to download.
	preferred, fallback chrelease.Download
	// keyring holds the keys that Debian's archive is signed with.
	keyring string
}

// Setup brings the assets directory up to date, and uses no network when every
// part is there. It fails if it can't get a kernel or if a file that the
// operator named is unfit. A default image or a download that can't be had is
// only a warning, and is tried again by the next call.
func Setup(ctx context.Context, c Config) (*Assets, error) {
	s := &setup{Config: c, preferred: chrelease.Preferred, fallback: chrelease.Fallback, keyring: debianKeyring}
	return s.run(ctx)
}

func (s *setup) run(ctx context.Context) (_ *Assets, err error) {
	if err := s.prepare(ctx); err != nil {
		return nil, err
	}
	defer func() {
		if errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0 {
			err = warren.Errorf(warren.ErrForbidden, "%w; run setup with sudo", err)
		}
	}()
	if err := makeDir(s.Dir); err != nil {
		return nil, err
	}
	lock, err := s.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer lock.Close()
	if err := s.keepIntactParts(); err != nil {
		return nil, err
	}
	if err := s.sweep(); err != nil {
		return nil, err
	}
	steps := []func(context.Context) error{
		s.ensureKernel, s.ensureTuned, s.ensureImage, s.ensureHypervisor, s.ensureEngine, s.ensureTerminal,
		s.ensureDocker, s.ensureBuildKit, s.ensureRclone, s.ensureTools, s.ensureJupyter,
	}
	for _, step := range steps {
		// After a failed step, s.manifest may not be the one on disk, so nothing can be swept by it.
		if err := step(ctx); err != nil {
			return nil, cmp.Or(context.Cause(ctx), err)
		}
		if err := s.sweep(); err != nil || ctx.Err() != nil {
			return nil, cmp.Or(context.Cause(ctx), err)
		}
	}
	return Load(s.Dir)
}

// prepare fills in defaults, and refuses bad settings before anything is made.
func (s *setup) prepare(ctx context.Context) (err error) {
	if runtime.GOARCH != "amd64" {
		return warren.Errorf(warren.ErrUnsupported, "this machine is %s, and Warren runs sandboxes only on amd64", runtime.GOARCH)
	}
	if s.Dir == "" {
		return warren.Invalidf("assets-dir", "--assets-dir is empty; the usual one is %s", DefaultDir)
	}
	if s.Dir, err = filepath.Abs(s.Dir); err != nil {
		return err
	}
	if s.KernelModules != "" && s.Kernel == "" {
		return warren.Invalidf("kernel-modules", "--kernel-modules needs --kernel, the kernel that they were built for")
	}
	if s.Tools != "" && s.Tools != "none" && s.Tools != ToolsAuto {
		return warren.Invalidf("tools", "--tools takes auto or none, and not %q", s.Tools)
	}
	if s.Jupyter != "" && s.Jupyter != "none" && s.Jupyter != JupyterAuto {
		return warren.Invalidf("jupyter", "--jupyter takes auto or none, and not %q", s.Jupyter)
	}
	s.DebianMirror = strings.TrimRight(cmp.Or(s.DebianMirror, debianArchive), "/")
	if u, err := url.Parse(s.DebianMirror); err != nil || u.Scheme == "" || u.Host+u.Path == "" ||
		strings.ContainsAny(s.DebianMirror, " \t\n#") {
		return warren.Invalidf("debian-mirror", "--debian-mirror must be a URL like %s", debianArchive)
	}
	s.Log = cmp.Or(s.Log, slog.New(slog.DiscardHandler))
	s.Hypervisor = cmp.Or(s.Hypervisor, hypervisorAuto)
	if s.Hypervisor != hypervisorAuto && s.Hypervisor != HypervisorNone && !isURL(s.Hypervisor) {
		if s.Hypervisor, err = filepath.Abs(s.Hypervisor); err != nil {
			return err
		}
		if _, err := chrelease.Of(ctx, s.Hypervisor); err != nil {
			return warren.Invalidf("hypervisor", "--hypervisor takes auto, none, a URL or the path of Cloud Hypervisor, but %w", err)
		}
	}
	return nil
}

// makeDir makes dir, if it is missing, open to all whatever the umask:
// hypervisors run as users of their own.
func makeDir(dir string) error {
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		return nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.Chmod(dir, 0o755)
}

// keepIntactParts reads the manifest and forgets what is damaged, so that it is made again.
func (s *setup) keepIntactParts() (err error) {
	s.manifest, err = readManifest(s.Dir)
	switch {
	case errors.Is(err, warren.ErrUnsupported), errors.Is(err, fs.ErrPermission):
		return err
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		s.Log.Warn("starting afresh, because the manifest is damaged", "error", err)
	}
	for _, slot := range s.manifest.slots() {
		err := (*slot).check(s.Dir)
		if errors.Is(err, fs.ErrPermission) {
			return err
		}
		if err != nil {
			s.Log.Warn("dropping "+(*slot).Dir+", which is damaged", "error", err)
			*slot = nil
			if err := s.manifest.write(s.Dir); err != nil {
				return err
			}
		}
	}
	return nil
}
