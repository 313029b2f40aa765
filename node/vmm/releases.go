package vmm

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

var majorAndMinor = regexp.MustCompile(`\d+\.\d+`)

// Release names a hypervisor and the part of its version that saved memory depends on.
func Release(name, version string) string { return name + " " + majorAndMinor.FindString(version) }

// Release is the one that resumes the saved machine.
func (s Saved) Release() string { return Release(s.VMM, s.VMMVersion) }

// Release is the one that the driver runs.
func (t Traits) Release() string { return Release(t.Name, t.Version) }

// CanResume says why the host has no hypervisor for a saved machine. The message follows the name of what was saved.
func (h *Host) CanResume(s Saved) error {
	_, err := h.driverFor(&s)
	return err
}

// driverFor returns the build that saved a machine, or else another of its release. A nil one is the current build's.
func (h *Host) driverFor(s *Saved) (Driver, error) {
	if s == nil {
		return h.Driver, nil
	}
	all := append([]Driver{h.Driver}, h.Older...)
	i := slices.IndexFunc(all, func(d Driver) bool { return s.VMMBuild != "" && d.Traits().Build == s.VMMBuild })
	if i < 0 {
		i = slices.IndexFunc(all, func(d Driver) bool { return d.Traits().Release() == s.Release() })
	}
	if i >= 0 {
		return all[i], nil
	}
	var versions []string
	for _, d := range all {
		versions = append(versions, d.Traits().Version)
	}
	return nil, fmt.Errorf("needs %s %s, and the node runs %s %s", s.VMM, s.VMMVersion, h.Name, strings.Join(versions, " and "))
}
