package assets

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/durable"
)

const (
	manifestFile    = "manifest.json"
	manifestVersion = 1
)

// partDir matches the name of a part's directory.
var partDir = regexp.MustCompile(`^(kernel|tuned|image|jupyter|hypervisor|docker|buildkit|rclone|tools)-[0-9a-f]{16}$`)

// manifest says which parts are current. A nil part is absent.
type manifest struct {
	Version int   `json:"version"`
	Kernel  *part `json:"kernel,omitempty"`
	// Tuned is the kernel that guests boot in place of Debian's.
	Tuned      *part `json:"tuned,omitempty"`
	Image      *part `json:"image,omitempty"`
	Jupyter    *part `json:"jupyter,omitempty"`
	Hypervisor *part `json:"hypervisor,omitempty"`
	// Chosen is the digest of the path or URL that the operator gave for Hypervisor, which is otherwise empty.
	Chosen string `json:"chosen,omitempty"`
	// Fallback is the hypervisor to use if that one fails its test.
	Fallback *part `json:"fallback,omitempty"`
	// Tools is the tools disk, which is made of Docker (with Git), BuildKit, rclone and the modules of Kernel.
	Docker   *part `json:"docker,omitempty"`
	BuildKit *part `json:"buildkit,omitempty"`
	Rclone   *part `json:"rclone,omitempty"`
	Tools    *part `json:"tools,omitempty"`
}

func (m *manifest) slots() []**part {
	return []**part{&m.Kernel, &m.Tuned, &m.Image, &m.Jupyter, &m.Hypervisor, &m.Fallback, &m.Docker, &m.BuildKit, &m.Rclone, &m.Tools}
}

// part is one directory of read-only files, named for their content.
type part struct {
	Dir string `json:"dir"`
	// Source tells a person where the part came from.
	Source string `json:"source"`
	// Files is keyed by path under Dir.
	Files map[string]file `json:"files"`
}

// has reports whether the part is there, with a file of that name.
func (p *part) has(name string) bool {
	if p == nil {
		return false
	}
	_, found := p.Files[name]
	return found
}

type file struct {
	Size   int64  `json:"size"`
	SHA256 string `json:"sha256"`
}

// readManifest reads the manifest in dir. It fails with warren.ErrUnsupported for a version it doesn't know.
func readManifest(dir string) (manifest, error) {
	path := filepath.Join(dir, manifestFile)
	data, err := os.ReadFile(path)
	if err != nil {
		return manifest{}, err
	}
	// The version comes first, since another version may have other fields.
	var head struct{ Version int }
	if err := json.Unmarshal(data, &head); err != nil {
		return manifest{}, fmt.Errorf("%s: %w", manifestFile, err)
	}
	if head.Version != manifestVersion {
		return manifest{}, warren.Errorf(warren.ErrUnsupported,
			"%s has format version %d, and this Warren reads version %d; upgrade Warren or use another --assets-dir",
			path, head.Version, manifestVersion)
	}
	var m manifest
	if err := json.Unmarshal(data, &m); err != nil {
		return manifest{}, fmt.Errorf("%s: %w", manifestFile, err)
	}
	return m, nil
}

func (m manifest) write(dir string) error {
	m.Version = manifestVersion
	data, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(dir, manifestFile), append(data, '\n'), 0o644)
}

// check reports a file that is missing or has the wrong size. An absent part passes.
func (p *part) check(dir string) error {
	if p == nil {
		return nil
	}
	if !partDir.MatchString(p.Dir) || len(p.Files) == 0 {
		return fmt.Errorf("%s has a malformed entry for %q", manifestFile, p.Dir)
	}
	for name, want := range p.Files {
		if !filepath.IsLocal(name) {
			return fmt.Errorf("%s names %q, which is outside the directory", manifestFile, name)
		}
		info, err := os.Stat(filepath.Join(dir, p.Dir, name))
		if err != nil {
			return err
		}
		if info.Size() != want.Size {
			return fmt.Errorf("%s has %d bytes, not %d", filepath.Join(p.Dir, name), info.Size(), want.Size)
		}
	}
	return nil
}
