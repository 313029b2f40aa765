package capture

import (
	"fmt"
	"strings"

	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/cpuid"
	"github.com/warren-sandbox/warren/node/machine"
)

func (s *Store) canResume(m *Memory) error {
	if err := s.booter.CanResume(m.Saved); err != nil {
		return fmt.Errorf("holds memory that %w", err)
	}
	if lacking := cpuid.Lacks(s.features, m.CPUFeatures); lacking != "" {
		return fmt.Errorf("holds memory that needs a processor with %s, which the node lacks", lacking)
	}
	return nil
}

func (s *Store) neededFeatures() []string {
	if s.OmitsCPUID != nil && s.OmitsCPUID() {
		return cpuid.WithoutRegisters(s.features)
	}
	return s.features
}

// Offers is what the memory of the node's new machines needs.
func (s *Store) Offers() catalog.Platform {
	return catalog.Platform{VMM: s.booter.Hypervisor().Release(), CPU: strings.Join(s.features, " ")}
}

// NeedsOf is what a machine's memory would need if it were saved.
func (s *Store) NeedsOf(m machine.Machine) catalog.Platform {
	return catalog.Platform{VMM: m.Saved().Release(), CPU: strings.Join(s.neededFeatures(), " ")}
}

// Needs is what the capture's memory resumes on.
func (c *Capture) Needs() catalog.Platform {
	if c == nil {
		return catalog.Platform{}
	}
	return c.Memory.Needs()
}

// Needs is what the memory resumes on. Nil needs nothing.
func (m *Memory) Needs() catalog.Platform {
	if m == nil {
		return catalog.Platform{}
	}
	return catalog.Platform{VMM: m.Release(), CPU: strings.Join(m.CPUFeatures, " ")}
}
