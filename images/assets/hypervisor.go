package assets

import (
	"bytes"
	"context"
	"crypto/sha256"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/chrelease"
)

const (
	// VerdictsDir is the assets' folder for the results of testing hypervisors.
	VerdictsDir = "qualified"

	hypervisorFile = chrelease.Program
	hypervisorAuto = "auto"
	// HypervisorNone has setup leave the hypervisor as it is.
	HypervisorNone = "none"
	maxHypervisor  = 256 << 20
)

func (s *setup) ensureHypervisor(ctx context.Context) error {
	if err := makeDir(filepath.Join(s.Dir, VerdictsDir)); err != nil {
		return err
	}
	switch {
	case s.Hypervisor == HypervisorNone:
		return nil
	case isURL(s.Hypervisor):
		return s.downloadHypervisor(ctx, s.Hypervisor)
	case s.Hypervisor != hypervisorAuto:
		return s.takeHypervisor(ctx, s.Hypervisor)
	}
	chosen := s.versionOf(ctx, s.manifest.Hypervisor)
	if s.manifest.Chosen == "" || chosen == "" || s.Refresh {
		return s.findHypervisors(ctx)
	}
	if !isSound(chosen) {
		s.Log.Warn("keeping the hypervisor that --hypervisor gave, although " + chrelease.PmemFlaw(chosen) + "; --refresh replaces it")
	}
	return nil
}

// choice returns the digest that stands for --hypervisor in the manifest, since a URL can hold a password.
func (s *setup) choice() string {
	if s.Hypervisor == hypervisorAuto {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256([]byte(s.Hypervisor)))
}

// takeHypervisor installs the operator's own program, unless it fails its test.
func (s *setup) takeHypervisor(ctx context.Context, path string) error {
	a, err := Load(s.Dir)
	if err != nil {
		return err
	}
	if err := s.CheckHypervisor(ctx, a, path); err != nil {
		return warren.Invalidf("hypervisor", "%w", err)
	}
	return s.copyHypervisor(ctx, &s.manifest.Hypervisor, path)
}

// findHypervisors keeps or takes a release with no known flaw, and otherwise gets the preferred one and its fallback.
func (s *setup) findHypervisors(ctx context.Context) error {
	onPath, _ := exec.LookPath(hypervisorFile)
	versionOnPath, _ := chrelease.Of(ctx, onPath)
	var err error
	switch {
	case isSound(s.versionOf(ctx, s.manifest.Hypervisor)):
	case isSound(versionOnPath):
		err = s.copyHypervisor(ctx, &s.manifest.Hypervisor, onPath)
	default:
		err = s.download(ctx, &s.manifest.Hypervisor, s.preferred)
	}
	if err != nil {
		return err
	}
	if s.manifest.Hypervisor == nil && versionOnPath != "" {
		return s.copyHypervisor(ctx, &s.manifest.Hypervisor, onPath)
	}
	ownChoice := s.manifest.Hypervisor != nil && !s.manifest.Hypervisor.is(s.preferred)
	switch {
	case ownChoice, s.versionOf(ctx, s.manifest.Fallback) != "":
		return nil
	case versionOnPath == s.fallback.Version:
		return s.copyHypervisor(ctx, &s.manifest.Fallback, onPath)
	}
	return s.download(ctx, &s.manifest.Fallback, s.fallback)
}

func isSound(version string) bool { return chrelease.PmemFlaw(version) == "" }

// versionOf returns the release of a hypervisor's part. It is empty for one that is absent, or doesn't run here.
func (s *setup) versionOf(ctx context.Context, p *part) string {
	if p == nil {
		return ""
	}
	version, _ := chrelease.Of(ctx, filepath.Join(s.Dir, p.Dir, hypervisorFile))
	return version
}

func (p *part) is(d chrelease.Download) bool {
	return p != nil && p.Files[hypervisorFile].SHA256 == d.SHA256
}

func (s *setup) copyHypervisor(ctx context.Context, slot **part, path string) error {
	program, err := readFile(path, maxHypervisor)
	if err != nil {
		return err
	}
	if !isStatic(path) {
		s.Log.Warn(path + " is not a static program, so its copy may not run on another machine")
	}
	return s.installHypervisor(ctx, slot, path, program)
}

// installHypervisor lets a copy of the fallback's release that it replaces become the fallback.
// Memory that names no release needs that one, and its node may have no copy of its own yet.
func (s *setup) installHypervisor(ctx context.Context, slot **part, source string, program []byte) error {
	if slot == &s.manifest.Hypervisor {
		s.manifest.Chosen = s.choice()
		if s.versionOf(ctx, *slot) == s.fallback.Version {
			s.manifest.Fallback = *slot
		}
	}
	return s.install(ctx, "hypervisor", slot, func(_ context.Context, out, _ string) (string, error) {
		return source, os.WriteFile(filepath.Join(out, hypervisorFile), program, 0o555)
	})
}

// downloadHypervisor takes either known release from the operator's URL.
func (s *setup) downloadHypervisor(ctx context.Context, url string) error {
	if s.manifest.Hypervisor != nil && s.manifest.Chosen == s.choice() && !s.Refresh {
		return nil
	}
	return s.downloadOneOf(ctx, &s.manifest.Hypervisor, url, s.preferred, s.fallback)
}

func (s *setup) download(ctx context.Context, slot **part, d chrelease.Download) error {
	if (*slot).is(d) {
		return nil
	}
	return s.downloadOneOf(ctx, slot, d.URL, d)
}

// downloadOneOf installs the program at url, if it is one of the known releases. It only warns of a download that fails.
func (s *setup) downloadOneOf(ctx context.Context, slot **part, url string, known ...chrelease.Download) error {
	s.Log.Info("downloading Cloud Hypervisor " + known[0].Version)
	program, err := fetch(ctx, url)
	sum := fmt.Sprintf("%x", sha256.Sum256(program))
	i := slices.IndexFunc(known, func(d chrelease.Download) bool { return d.SHA256 == sum })
	if err == nil && i < 0 {
		err = fmt.Errorf("what came has sha256 %s, but the release has %s", sum, known[0].SHA256)
	}
	if err == nil {
		return s.installHypervisor(ctx, slot, "the "+known[i].Version+" release", program)
	}
	if ctx.Err() == nil {
		s.Log.Warn("Cloud Hypervisor "+known[0].Version+" could not be downloaded; "+
			"run setup again to retry, or with --hypervisor PATH", "error", err)
	}
	return nil
}

func fetch(ctx context.Context, url string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.ResponseHeaderTimeout = 30 * time.Second
	defer transport.CloseIdleConnections()
	resp, err := (&http.Client{Transport: transport}).Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", req.URL.Redacted(), resp.Status)
	}
	var data bytes.Buffer
	if _, err := io.CopyN(&data, resp.Body, maxHypervisor); err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("read %s: %w", req.URL.Redacted(), err)
	}
	return data.Bytes(), nil
}

func isURL(s string) bool {
	return strings.HasPrefix(s, "http://") || strings.HasPrefix(s, "https://")
}

// isStatic reports whether path is a program that needs no other file to run.
func isStatic(path string) bool {
	f, err := elf.Open(path)
	if err != nil {
		return false
	}
	defer f.Close()
	return !slices.ContainsFunc(f.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP })
}
