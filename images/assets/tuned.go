package assets

import (
	"context"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/warren-sandbox/warren"
)

// TunedKernelFile is what `make kernel` puts beside warren.
const TunedKernelFile = "warren-kernel"

var kernelRelease = regexp.MustCompile(`Linux version (\d[!-~]*)`)

// ensureTuned keeps the tuned kernel beside Debian's, which stays for the lab and the benchmark.
func (s *setup) ensureTuned(ctx context.Context) error {
	own := !strings.HasPrefix(s.manifest.Kernel.Source, kernelPackagePrefix)
	if own && s.TunedKernel != "" && s.TunedKernel != "none" {
		s.Log.Info("guests boot the kernel that --kernel gave, and not the tuned one; --refresh drops it",
			"kernel", s.manifest.Kernel.Source)
	}
	switch {
	case own || s.TunedKernel == "none":
		if s.manifest.Tuned == nil {
			return nil
		}
		next := s.manifest
		next.Tuned = nil
		if err := next.write(s.Dir); err != nil {
			return err
		}
		s.manifest = next
		return nil
	case s.TunedKernel == "":
		return nil
	}
	return s.install(ctx, "tuned", &s.manifest.Tuned, func(ctx context.Context, out, _ string) (string, error) {
		if err := unpackKernel(ctx, out, s.TunedKernel); err != nil {
			return "", warren.Invalidf("tuned-kernel", "--tuned-kernel %s: %w", s.TunedKernel, err)
		}
		kernel, err := os.ReadFile(filepath.Join(out, kernelFile))
		if release := kernelRelease.FindSubmatch(kernel); release != nil {
			return string(release[1]), nil
		}
		return filepath.Base(s.TunedKernel), err
	})
}
