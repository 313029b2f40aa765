package assets

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
)

// DefaultDir is where the assets are unless the operator says otherwise.
const DefaultDir = "/var/lib/warren/assets"

// Assets names the files of an assets directory by their absolute paths.
type Assets struct {
	Dir string
	// Kernel is a read-only ELF file that boots by PVH.
	Kernel string
	// KernelDigest is the kernel's SHA-256, in hex.
	KernelDigest string
	// KernelSource is the Debian package or the file that the kernel came from, or the tuned kernel's release.
	KernelSource string
	// LabModules are what the kernel needs to run machines itself, in load order.
	LabModules []string
	// DefaultImage is a directory for images.Link and images.ReadDir. It is
	// empty if the image couldn't be built.
	DefaultImage string
	// JupyterImage is likewise the image that has Jupyter's kernels.
	JupyterImage string
	// Tools is the tools disk, and ToolsDigest its SHA-256. They are empty if there is none.
	Tools, ToolsDigest string
	// Builds says that the tools disk has all that a Dockerfile's build needs.
	Builds bool
	// Hypervisor is the copy of Cloud Hypervisor that is to be tried first, and Fallback
	// one of the release that stands in for it. Either may be empty.
	Hypervisor, Fallback string

	// Stock is set if Kernel is the tuned one. It is the same assets, with Debian's.
	Stock *Assets

	guestModules []string
}

// Load reads the assets in dir. It checks that every file is there at its
// recorded size, and hashes nothing.
func Load(dir string) (*Assets, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	remedy := "run `sudo warren setup`"
	if dir != DefaultDir {
		remedy = "run `sudo warren setup --assets-dir " + dir + "`"
	}
	m, err := readManifest(dir)
	switch {
	case errors.Is(err, warren.ErrUnsupported):
		return nil, err
	case errors.Is(err, fs.ErrNotExist), err == nil && m.Kernel == nil:
		return nil, warren.Errorf(warren.ErrNotFound, "no assets in %s; %s", dir, remedy)
	case err == nil:
		for _, slot := range m.slots() {
			err = errors.Join(err, (*slot).check(dir))
		}
	}
	if err != nil {
		return nil, warren.Errorf(warren.ErrNotFound, "the assets in %s are incomplete (%w); %s", dir, err, remedy)
	}

	a := &Assets{
		Dir:          dir,
		Kernel:       filepath.Join(dir, m.Kernel.Dir, kernelFile),
		KernelDigest: m.Kernel.Files[kernelFile].SHA256,
		KernelSource: m.Kernel.Source,
		LabModules:   m.Kernel.list(dir, labModuleDir),
		guestModules: m.Kernel.list(dir, guestModuleDir),
	}
	if m.Image != nil {
		a.DefaultImage = filepath.Join(dir, m.Image.Dir, imageDiskDir)
	}
	if m.Jupyter != nil {
		a.JupyterImage = filepath.Join(dir, m.Jupyter.Dir, imageDiskDir)
	}
	if m.Hypervisor != nil {
		a.Hypervisor = filepath.Join(dir, m.Hypervisor.Dir, hypervisorFile)
	}
	if m.Fallback != nil {
		a.Fallback = filepath.Join(dir, m.Fallback.Dir, hypervisorFile)
	}
	if m.Tools != nil {
		a.Tools = filepath.Join(dir, m.Tools.Dir, toolsFile)
		a.ToolsDigest = m.Tools.Files[toolsFile].SHA256
		a.Builds = strings.Contains(m.Tools.Source, "docker-") && strings.Contains(m.Tools.Source, "buildkit-")
	}
	if m.Tuned == nil {
		return a, nil
	}
	tuned := *a
	tuned.Kernel = filepath.Join(dir, m.Tuned.Dir, kernelFile)
	tuned.KernelDigest = m.Tuned.Files[kernelFile].SHA256
	tuned.KernelSource = m.Tuned.Source
	tuned.LabModules = nil
	tuned.guestModules = nil
	tuned.Stock = a
	return &tuned, nil
}

// list returns the absolute paths of the part's files in one folder, sorted.
func (p *part) list(dir, folder string) []string {
	var paths []string
	for name := range p.Files {
		if filepath.Dir(name) == folder {
			paths = append(paths, filepath.Join(dir, p.Dir, name))
		}
	}
	slices.Sort(paths)
	return paths
}
