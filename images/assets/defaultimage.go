package assets

import (
	"context"
	"crypto/sha256"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/images"
)

const (
	imageDiskDir = "disk"

	// imagePackages come on top of apt and Debian's essential packages, which
	// include bash, coreutils, grep, findutils, sed and tar.
	imagePackages = "ca-certificates,curl,gawk,git,netbase,procps,python-is-python3,python3,python3-pip,python3-venv," +
		"sudo,make,gcc,libc6-dev,patch,pkgconf,mount,kmod,iproute2,psmisc,less,nano,file,jq,wget,openssh-client,rsync," +
		"unzip,zip,xz-utils,bzip2,e2fsprogs,tzdata"
	jupyterPackages = "python3-ipykernel,python3-jupyter-client,python3-tornado,python3-numpy,python3-pandas,python3-matplotlib," +
		"python3-pil,python3-requests,nodejs,node-acorn,esbuild"

	// JupyterAuto has [Setup] build the Jupyter image.
	JupyterAuto = "auto"
)

//go:embed customize.sh
var customizeScript []byte

// recipe is an image that is made of Debian's packages.
type recipe struct {
	// what names the image in the log.
	what            string
	suite, packages string
}

var (
	defaultRecipe = recipe{"the default image", debianSuite, imagePackages}
	// The newer suite has the releases of Python and its libraries that models write for.
	jupyterRecipe = recipe{"the Jupyter image", "trixie", imagePackages + "," + jupyterPackages}
)

// source changes with the recipe, so that setup builds the image again.
func (r recipe) source() string {
	sum := sha256.Sum256(append([]byte(r.packages), customizeScript...))
	return fmt.Sprintf("Debian %s, recipe %x", r.suite, sum[:4])
}

func (s *setup) ensureImage(ctx context.Context) error {
	const feature = "there is no default image, so each sandbox must name a snapshot"
	return s.ensureOptional(ctx, "image", &s.manifest.Image, defaultRecipe.source(), feature, s.builderOf(defaultRecipe))
}

func (s *setup) ensureJupyter(ctx context.Context) error {
	if s.Jupyter != JupyterAuto {
		return nil
	}
	const feature = "there is no Jupyter image, so run_code doesn't work"
	return s.ensureOptional(ctx, "jupyter", &s.manifest.Jupyter, jupyterRecipe.source(), feature, s.builderOf(jupyterRecipe))
}

func (s *setup) builderOf(r recipe) builder {
	return func(ctx context.Context, out, scratch string) (string, error) {
		return s.buildImage(ctx, r, out, scratch)
	}
}

func (s *setup) buildImage(ctx context.Context, r recipe, out, scratch string) (string, error) {
	rootTar := filepath.Join(scratch, "root.tar")
	if err := s.bootstrap(ctx, r, rootTar, scratch); err != nil {
		return "", err
	}
	root, err := os.Open(rootTar)
	if err != nil {
		return "", err
	}
	defer root.Close()
	run := warren.RunConfig{EnvVars: map[string]string{
		"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
		"LANG": "C.UTF-8",
	}}
	_, err = images.BuildDir(ctx, filepath.Join(out, imageDiskDir), root, run)
	return r.source(), err
}

// bootstrap installs Debian into a tar file.
func (s *setup) bootstrap(ctx context.Context, r recipe, rootTar, scratch string) error {
	if os.Geteuid() != 0 {
		return errors.New("building it takes root; run setup with sudo")
	}
	if err := needProgram("mmdebstrap", "mmdebstrap"); err != nil {
		return err
	}
	settings, sourceList, err := s.writeAptFiles(ctx, scratch, r.suite, "")
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(scratch, "customize.sh"), customizeScript, 0o644); err != nil {
		return err
	}
	s.Log.Info("building " + r.what + " from Debian's packages, which takes a minute or two")
	run := func(attr *syscall.SysProcAttr) error {
		cmd := exec.CommandContext(ctx, "mmdebstrap",
			"--mode=root", "--variant=apt", "--architectures=amd64", "--format=tar",
			"--include="+r.packages, "--aptopt="+settings,
			"--dpkgopt=path-exclude=/usr/share/doc/*", "--dpkgopt=path-include=/usr/share/doc/*/copyright",
			"--dpkgopt=path-exclude=/usr/share/man/*", "--dpkgopt=path-include=/usr/share/man/man[1-9]",
			"--dpkgopt=path-exclude=/usr/share/info/*", "--dpkgopt=path-exclude=/usr/share/locale/*",
			`--customize-hook=sh "$WARREN_SCRATCH/customize.sh" "$1"`,
			r.suite, rootTar, sourceList)
		cmd.Env = append(cleanEnv(scratch), "WARREN_SCRATCH="+scratch, "WARREN_TOOLS="+wire.ToolsBin,
			"WARREN_SOURCES="+sources("", debianArchive, r.suite))
		cmd.SysProcAttr = attr
		_, err := output(cmd)
		return err
	}
	// In namespaces of its own, mmdebstrap's children and mounts end with it
	// however it ends, so removing scratch can never reach into the host's /dev.
	err = run(&syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL})
	if errors.Is(err, syscall.EPERM) {
		// A container that forbids namespaces forbids mounts too.
		err = run(&syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL})
	}
	return s.explainUnknownKey(err)
}
