package assets

import (
	"bytes"
	"context"
	"crypto/sha256"
	"debug/elf"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
)

// HypervisorVersion is the one release of Cloud Hypervisor that Warren runs.
// Cloning memory depends on that release's snapshot format.
const HypervisorVersion = "v53.0"

const (
	releaseURL    = "https://github.com/cloud-hypervisor/cloud-hypervisor/releases/download/" + HypervisorVersion + "/cloud-hypervisor-static"
	releaseSHA256 = "448af3d4e59b22c2987f7df94c213ad40fb53a10d437e42b5ee6c4fce7c29ecc"

	hypervisorFile = "cloud-hypervisor"
	hypervisorAuto = "auto"
	hypervisorNone = "none"
	maxHypervisor  = 256 << 20

	getHypervisor = "`sudo warren setup` downloads " + HypervisorVersion + ", or takes a copy with --hypervisor PATH"
)

// knownVersion matches the ways in which builds of the release name themselves.
var knownVersion = regexp.MustCompile(`^cloud-hypervisor ` + regexp.QuoteMeta(HypervisorVersion) + `(\.0|-0-g[0-9a-f]+)?(-dirty)?$`)

// release is where the hypervisor's official binary is, and what it must hash to.
type release struct{ url, sha256 string }

// Hypervisor returns the path of Cloud Hypervisor: the assets' copy, or else
// the one on PATH. It fails with warren.ErrNotFound if there is neither, and
// with warren.ErrUnsupported if it isn't [HypervisorVersion].
func (a *Assets) Hypervisor(ctx context.Context) (string, error) {
	path := a.hypervisor
	if path == "" {
		var err error
		if path, err = exec.LookPath(hypervisorFile); err != nil {
			return "", warren.Errorf(warren.ErrNotFound, "%s is neither in the assets nor on PATH; %s", hypervisorFile, getHypervisor)
		}
	}
	if err := checkHypervisor(ctx, path); err != nil {
		return "", warren.Errorf(warren.ErrUnsupported, "%w; %s", err, getHypervisor)
	}
	return path, nil
}

func checkHypervisor(ctx context.Context, path string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	out, err := output(exec.CommandContext(ctx, path, "--version"))
	if err != nil {
		return fmt.Errorf("%s doesn't run: %w", path, err)
	}
	if line, _, _ := strings.Cut(out, "\n"); !knownVersion.MatchString(line) {
		return fmt.Errorf("%s is %.80q, not Cloud Hypervisor %s", path, line, HypervisorVersion)
	}
	return nil
}

func (s *setup) ensureHypervisor(ctx context.Context) error {
	switch {
	case s.Hypervisor == hypervisorNone:
		return nil
	case isURL(s.Hypervisor):
		return s.downloadHypervisor(ctx, s.Hypervisor)
	case s.Hypervisor != hypervisorAuto:
		if !isStatic(s.Hypervisor) {
			s.Log.Warn(s.Hypervisor + " is not a static program, so its copy may not run on another machine")
		}
		return s.copyHypervisor(ctx, s.Hypervisor)
	case s.manifest.Hypervisor != nil && checkHypervisor(ctx, filepath.Join(s.Dir, s.manifest.Hypervisor.Dir, hypervisorFile)) == nil:
		return nil
	}
	path, err := exec.LookPath(hypervisorFile)
	switch {
	case err != nil || checkHypervisor(ctx, path) != nil:
		return s.downloadHypervisor(ctx, s.release.url)
	case isStatic(path):
		return s.copyHypervisor(ctx, path)
	case s.manifest.Hypervisor != nil:
		// The copy that doesn't run here would hide the one that does.
		s.manifest.Hypervisor = nil
		return s.manifest.write(s.Dir)
	}
	return nil
}

func (s *setup) copyHypervisor(ctx context.Context, path string) error {
	return s.install(ctx, "hypervisor", &s.manifest.Hypervisor, func(_ context.Context, out, _ string) (string, error) {
		data, err := readFile(path, maxHypervisor)
		if err != nil {
			return "", err
		}
		return path, os.WriteFile(filepath.Join(out, hypervisorFile), data, 0o555)
	})
}

func (s *setup) downloadHypervisor(ctx context.Context, url string) error {
	if have := s.manifest.Hypervisor; have != nil && have.Files[hypervisorFile].SHA256 == s.release.sha256 {
		return nil
	}
	s.Log.Info("downloading Cloud Hypervisor " + HypervisorVersion)
	data, err := download(ctx, url, s.release.sha256)
	if err != nil {
		if ctx.Err() == nil {
			s.Log.Warn("Cloud Hypervisor could not be downloaded; run setup again to retry, or with --hypervisor PATH", "error", err)
		}
		return nil
	}
	return s.install(ctx, "hypervisor", &s.manifest.Hypervisor, func(_ context.Context, out, _ string) (string, error) {
		return "the " + HypervisorVersion + " release", os.WriteFile(filepath.Join(out, hypervisorFile), data, 0o555)
	})
}

func download(ctx context.Context, url, wantSHA256 string) ([]byte, error) {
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
	if sum := sha256.Sum256(data.Bytes()); hex.EncodeToString(sum[:]) != wantSHA256 {
		return nil, fmt.Errorf("%s has sha256 %x, but the release has %s", req.URL.Redacted(), sum, wantSHA256)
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
