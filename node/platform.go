package node

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/opencontainers/go-digest"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/durable"
	"github.com/warren-sandbox/warren/node/hostcheck"
)

// platform is what every machine of a node boots.
type platform struct {
	// tools is empty if the assets have no tools disk.
	kernel, initramfs, tools string
	// digest covers them, the hypervisor and the processor: all that a saved
	// machine depends on besides its own settings.
	digest string
}

// installPlatform keeps those files in the data directory, where
// machines can link to them, and where a later `warren setup` can't change them.
func installPlatform(ctx context.Context, cfg Config) (platform, error) {
	var initramfs bytes.Buffer
	if err := cfg.Assets.WriteInitramfs(&initramfs, cfg.GuestBinary); err != nil {
		return platform{}, err
	}
	dir := filepath.Join(cfg.FilesDir, bootDir)
	agent := digest.FromBytes(initramfs.Bytes()).Encoded()
	p := platform{kernel: filepath.Join(dir, "kernel-"+cfg.Assets.KernelDigest), initramfs: filepath.Join(dir, "initramfs-"+agent)}
	if cfg.Assets.Tools != "" {
		p.tools = filepath.Join(dir, "tools-"+cfg.Assets.ToolsDigest)
	}
	assets := cfg.Assets.KernelDigest + " " + cfg.Assets.ToolsDigest
	inputs := fmt.Sprintf("%s %s %+v %s", assets, agent, cfg.Driver.Traits(), hostcheck.Processor())
	p.digest = digest.FromString(inputs).Encoded()
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return p, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return p, err
	}
	for _, entry := range entries {
		if path := filepath.Join(dir, entry.Name()); path != p.kernel && path != p.initramfs && path != p.tools {
			if err := os.RemoveAll(path); err != nil {
				return p, err
			}
		}
	}
	// Files that are there are left alone, so a node restarts on a full disk.
	if _, err := os.Stat(p.initramfs); err != nil {
		if err := durable.WriteFile(p.initramfs, initramfs.Bytes(), 0o444); err != nil {
			return p, err
		}
	}
	if err := keepAsset(ctx, cfg.Assets.Kernel, p.kernel); err != nil {
		return p, err
	}
	if p.tools == "" {
		return p, nil
	}
	return p, keepAsset(ctx, cfg.Assets.Tools, p.tools)
}

func keepAsset(ctx context.Context, asset, path string) error {
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	staged := path + ".new"
	if err := cowfs.Share(ctx, asset, staged); err != nil {
		return err
	}
	if err := durable.Sync(staged); err != nil {
		return err
	}
	return durable.Rename(staged, path)
}
