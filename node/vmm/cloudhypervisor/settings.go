package cloudhypervisor

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/node/vmm/cloudhypervisor/internal/api"
)

// limiter returns nil for no limit.
func limiter(r vmm.Rate) *api.RateLimiterConfig {
	if r == (vmm.Rate{}) {
		return nil
	}
	bucket := func(size int64) *api.TokenBucket {
		if size == 0 {
			return nil
		}
		return &api.TokenBucket{Size: size, RefillTime: 1000}
	}
	return &api.RateLimiterConfig{Bandwidth: bucket(r.Bytes), Ops: bucket(r.Operations)}
}

func coreScheduling(s vmm.Settings) api.CoreSchedulingMode {
	if s.ShareCores {
		return api.CoreSchedulingModeOff
	}
	return api.CoreSchedulingModeVm
}

// configureClone gives a clone a configuration of its own, unless the saved one will do.
// No guest has run in its hypervisor yet.
func configureClone(dir vmm.Dir, s vmm.Settings) error {
	if s == (vmm.Settings{}) {
		return nil
	}
	path := filepath.Join(string(dir), vmm.StateDir, configFile)
	config, err := os.ReadFile(path)
	if err == nil {
		config, err = editConfig(config, func(c map[string]any) error { return applySettings(c, s) })
	}
	if err != nil {
		return err
	}
	// The old file is also the template's.
	if err := os.Remove(path); err != nil {
		return err
	}
	if err := os.WriteFile(path, config, 0o444); err != nil {
		return err
	}
	return os.Chmod(path, 0o444)
}

func applySettings(config map[string]any, s vmm.Settings) error {
	if cpus, _ := config["cpus"].(map[string]any); cpus != nil {
		cpus["core_scheduling"] = coreScheduling(s)
	}
	return setLimiter(config, limiter(s.DiskRate))
}

func setLimiter(config map[string]any, limit *api.RateLimiterConfig) error {
	disks, _ := config["disks"].([]any)
	limited := 0
	for _, each := range disks {
		// Only volumes have a serial number.
		if disk, _ := each.(map[string]any); disk["path"] == vmm.DiskFile || disk["serial"] != nil {
			disk["rate_limiter_config"] = limit
			limited++
		}
	}
	if limit != nil && limited == 0 {
		return errors.New("the machine has no writable disk")
	}
	return nil
}
