package images

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/durable"
)

const (
	// formatVersion covers the store's layout and the records in it.
	formatVersion = 1
	// recipe goes into every ID. Change it when the same layers would give a
	// different root disk, since snapshots depend on a disk's exact bytes.
	recipe = "warren root disk 1"

	recordFile   = "image.json"
	rootDiskFile = "root.ext4"
)

// Image is an OCI image flattened into one read-only root disk.
type Image struct {
	// ID is 64 hex digits. Equal IDs mean equal root disks and settings.
	ID string
	// Digest is that of the manifest or index that the image was named by.
	Digest string
	// RootDisk is the path of an ext4 filesystem with mode 0444, which mounts
	// with DAX. Bytes is its size, a multiple of 2 MiB.
	RootDisk string
	Bytes    int64
	// Run holds the image's USER, WORKDIR and ENV.
	Run    warren.RunConfig
	Config warren.ImageConfig
	// Pulled says that it came from a registry, where [Store.PullAgain] can look for it.
	Pulled bool
}

// record is an image's image.json.
type record struct {
	Version int                `json:"version"`
	ID      string             `json:"id"`
	Digest  string             `json:"digest"`
	Bytes   int64              `json:"bytes"`
	Run     warren.RunConfig   `json:"run"`
	Config  warren.ImageConfig `json:"config"`
	// Layers stay in the cache no longer than the image does.
	Layers []digest.Digest `json:"layers,omitempty"`
}

// ReadDir returns the image in a directory made by [BuildDir], or
// [warren.ErrNotFound] if it holds none.
func ReadDir(dir string) (Image, error) {
	r, err := readRecord(dir)
	if err != nil {
		return Image{}, err
	}
	disk, err := filepath.Abs(filepath.Join(dir, rootDiskFile))
	if err != nil {
		return Image{}, err
	}
	if info, err := os.Stat(disk); err != nil || info.Size() != r.Bytes {
		return Image{}, warren.Errorf(warren.ErrNotFound, "root disk %s is missing or cut short; build or pull the image again", disk)
	}
	return Image{ID: r.ID, Digest: r.Digest, RootDisk: disk, Bytes: r.Bytes, Run: r.Run, Config: r.Config, Pulled: len(r.Layers) > 0}, nil
}

func readRecord(dir string) (record, error) {
	var r record
	err := readVersioned(filepath.Join(dir, recordFile), &r)
	if errors.Is(err, fs.ErrNotExist) {
		return r, warren.Errorf(warren.ErrNotFound, "no image in %s", dir)
	}
	if err == nil && !validID(r.ID) {
		err = fmt.Errorf("%s is damaged: %q is no image id", filepath.Join(dir, recordFile), r.ID)
	}
	return r, err
}

// write completes dir, which already holds the root disk.
func (r record) write(dir string) error {
	info, err := os.Stat(filepath.Join(dir, rootDiskFile))
	if err != nil {
		return err
	}
	r.Version, r.Bytes = formatVersion, info.Size()
	return writeJSON(filepath.Join(dir, recordFile), r)
}

func writeJSON(path string, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return durable.WriteFile(path, append(data, '\n'), 0o644)
}

// readVersioned decodes a JSON file into v, if its format is the known one.
func readVersioned(path string, v any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var head struct{ Version int }
	if err := json.Unmarshal(data, &head); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	if head.Version != formatVersion {
		return warren.Errorf(warren.ErrUnsupported,
			"%s has format version %d, and this Warren reads version %d; use the release that wrote it, or a later one",
			path, head.Version, formatVersion)
	}
	if err := json.Unmarshal(data, v); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}

// newID names the image that inputs fully determine.
func newID(inputs ...string) string {
	return digest.FromString(recipe + "\n" + strings.Join(inputs, "\n")).Encoded()
}

func validID(id string) bool { return digest.SHA256.Validate(id) == nil }
