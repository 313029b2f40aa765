package control

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/images"
)

const (
	maxPool  = 256
	maxSteps = 200
	// maxCommandBytes is under the kernel's limit on one argument.
	maxCommandBytes = 100 << 10
	maxReadySeconds = 3600
)

// describe checks a blueprint. It returns the record of its snapshot, and
// the one to build on, which has no id if it is an image still to be pulled or built.
func (bs *Blueprints) describe(caller Caller, spec warren.BlueprintSpec) (s, base catalog.Snapshot, err error) {
	s, err = bs.drafts.describeVersion(caller, NewSnapshot{Name: spec.Name, Description: spec.Description, RunConfig: spec.RunConfig})
	if err != nil {
		return s, base, err
	}
	if err := checkRecipe(spec); err != nil {
		return s, base, err
	}
	base, err = bs.findBase(caller, spec)
	if err != nil {
		return s, base, err
	}
	err = bs.size(&s, base, warren.Shape{VCPUs: spec.VCPUs, MemBytes: spec.MemBytes, FSCapacityBytes: spec.FSCapacityBytes})
	return s, base, cmp.Or(err, bs.catalog.Room())
}

// size gives a snapshot the shape that is asked for. Where that is zero, it takes the base's or the node's.
func (bs *Blueprints) size(s *catalog.Snapshot, base catalog.Snapshot, asked warren.Shape) error {
	shape := bs.shapes.defaults
	if base.ID != "" {
		shape = bs.shapes.defaultFor(base)
	}
	shape, err := bs.shapes.check(warren.Shape{
		VCPUs:           cmp.Or(asked.VCPUs, shape.VCPUs),
		MemBytes:        cmp.Or(asked.MemBytes, shape.MemBytes),
		FSCapacityBytes: cmp.Or(asked.FSCapacityBytes, shape.FSCapacityBytes),
	})
	if err == nil && base.Capture != "" && shape.FSCapacityBytes < base.FSCapacityBytes {
		err = warren.Invalidf("fs_capacity_bytes", "the disk can't be below the %d bytes of snapshot %q", base.FSCapacityBytes, base.Name)
	}
	s.VCPUs = shape.VCPUs
	s.CPUMillicores = 1000 * shape.VCPUs
	s.MemBytes = shape.MemBytes
	s.FSCapacityBytes = shape.FSCapacityBytes
	return err
}

func (bs *Blueprints) findBase(caller Caller, spec warren.BlueprintSpec) (base catalog.Snapshot, err error) {
	if spec.Dockerfile != nil {
		base.CreatedBy = caller.User
		return base, nil
	}
	if spec.Image == "" {
		base, err = bs.snapshotFinder.findUsable(caller, spec.Snapshot)
		if err != nil && spec.Snapshot != "" {
			err = warren.Invalidf("snapshot", "%w", err)
		}
		return base, err
	}
	base.DockerImage = spec.Image
	base.RegistryID = spec.Registry
	base.CreatedBy = caller.User
	if _, err := images.CheckRef(spec.Image); err != nil {
		return base, warren.Invalidf("image", "%w", err)
	}
	if _, err := bs.registries.loginFor(base); err != nil {
		return base, warren.Invalidf("registry", "%w", err)
	}
	return base, nil
}

func checkRecipe(spec warren.BlueprintSpec) error {
	switch {
	case strings.Contains(spec.Name, ":"):
		return warren.Invalidf("name", "a blueprint's name takes no tag; its snapshot is always :%s", defaultTag)
	case spec.Image != "" && spec.Snapshot != "":
		return warren.Invalidf("snapshot", "give image or snapshot, not both")
	case spec.Dockerfile != nil && spec.Image+spec.Snapshot != "":
		return warren.Invalidf("dockerfile", "a dockerfile names its own base, so give no image or snapshot with it")
	case spec.Registry != "" && spec.Image == "":
		return warren.Invalidf("registry", "registry is the login for an image, and there is no image")
	case spec.Start != "" && spec.Ready == "":
		return warren.Invalidf("start", "start needs ready: a command that succeeds once the program can be used")
	case spec.ReadyTimeoutSeconds < 0 || spec.ReadyTimeoutSeconds > maxReadySeconds:
		return warren.Invalidf("ready_timeout_seconds", "the readiness check may take up to %d seconds", maxReadySeconds)
	case spec.ProxyConfig != nil && spec.ProxyConfig.Approvals:
		return errBuildApprovals
	case spec.Pool < 0 || spec.Pool > maxPool:
		return warren.Invalidf("pool", "pool must be from 0 to %d", maxPool)
	case len(spec.Files)+len(spec.Setup) > maxSteps:
		return warren.Invalidf("setup", "files and setup may have %d entries between them; a source can be a directory", maxSteps)
	}
	errs := []error{checkCommand("start", spec.Start), checkCommand("ready", spec.Ready)}
	for i, f := range spec.Files {
		errs = append(errs, checkFile(fmt.Sprintf("files.%d", i), f))
	}
	for i, step := range spec.Setup {
		field := fmt.Sprintf("setup.%d", i)
		switch {
		case (strings.TrimSpace(step.Run) == "") == (step.File == nil):
			errs = append(errs, warren.Invalidf(field, "a step is either a command or a file"))
		case step.File != nil:
			errs = append(errs, checkFile(field, *step.File))
		default:
			errs = append(errs, checkCommand(field, step.Run))
		}
	}
	return cmp.Or(errs...)
}

func checkCommand(field, command string) error {
	if len(command) > maxCommandBytes || strings.ContainsRune(command, 0) {
		return warren.Invalidf(field, "a command may have up to %d KiB, and no NUL byte; put a longer one in a file", maxCommandBytes>>10)
	}
	return nil
}

func checkFile(field string, f warren.BlueprintFile) error {
	switch {
	case !path.IsAbs(f.Path) || len(f.Path) > 4096 || strings.ContainsRune(f.Path, 0):
		return warren.Invalidf(field+".path", "path must be an absolute path in the sandbox, not %.80q", f.Path)
	case f.Source != "" && f.Content != "":
		return warren.Invalidf(field+".content", "give source or content, not both")
	case f.Source != "" && !fs.ValidPath(path.Clean(f.Source)):
		return warren.Invalidf(field+".source", "source must be in the blueprint's directory or under it, and %.80q is not", f.Source)
	case f.Source == "" && strings.HasSuffix(f.Path, "/"):
		return warren.Invalidf(field+".path", "path must name a file, since there is no source to take a name from")
	case f.Mode > 0o777:
		return warren.Invalidf(field+".mode", "mode may have only permission bits, up to 0777")
	}
	return nil
}
