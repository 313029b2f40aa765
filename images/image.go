package images

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/images/packs"
	"github.com/warren-sandbox/warren/internal/durable"
)

const (
	// The versions of a record. A flattened image's is the older one, so that a release which knows no other can be sent it.
	flattenedVersion = 1
	packedVersion    = 2
	// A recipe goes into every ID. Change it when the same layers would give a different
	// root disk, since snapshots depend on a flattened one's bytes and on a packed one's inode numbers.
	flattenedRecipe = "warren root disk 1"
	packedRecipe    = "warren packed root 1"

	recordFile   = "image.json"
	rootDiskFile = "root.ext4"
	// PackedRootFile is the name of a packed image's root disk.
	PackedRootFile = "root.erofs"
)

// Image is an OCI image as a read-only root disk.
type Image struct {
	// ID is 64 hex digits. Equal IDs mean equal files and settings, and equal root disks too if those are flattened.
	ID string
	// Digest is that of the manifest or index that the image was named by.
	Digest string
	// RootDisk is the path of a filesystem with mode 0444, which mounts with DAX. Its size is a multiple of 2 MiB.
	RootDisk string
	// Bytes is what the image would take if it shared nothing.
	Bytes int64
	// Packs says where a packed image's contents are, and RootDigest is the cowfs digest of its root disk.
	Packs      []packs.Share
	RootDigest string
	// Listings has the size of each of its layers' listings, which related images have in common as they do packs.
	Listings []packs.Share
	// Run holds the image's USER, WORKDIR and ENV.
	Run    warren.RunConfig
	Config warren.ImageConfig
	// Pulled says that it came from a registry, where [Store.PullAgain] can look for it.
	Pulled bool
}

// Packed reports whether the image's contents are in packs.
func (i Image) Packed() bool { return len(i.Packs) > 0 }

// Shares lists the parts of the image that others may have too.
func (i Image) Shares() []packs.Share { return slices.Concat(i.Packs, i.Listings) }

// record is an image's image.json.
type record struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Digest  string `json:"digest"`
	// Bytes is the size of the root disk's file.
	Bytes  int64              `json:"bytes"`
	Run    warren.RunConfig   `json:"run"`
	Config warren.ImageConfig `json:"config"`
	// Layers has a digest for each layer of a pulled image.
	Layers []digest.Digest `json:"layers,omitempty"`

	// The rest are a packed image's. Listings stay in the cache no longer than an image that names them.
	Listings   []packs.Share `json:"listings,omitempty"`
	Packs      []packs.Share `json:"packs,omitempty"`
	RootDigest string        `json:"root_digest,omitempty"`
	// RootBytes is how much of the root disk's file is not a hole.
	RootBytes int64 `json:"root_bytes,omitempty"`
}

func (r record) rootFile() string {
	if len(r.Packs) > 0 {
		return PackedRootFile
	}
	return rootDiskFile
}

// ReadDir returns the image in a directory made by [BuildDir], or
// [warren.ErrNotFound] if it holds none.
func ReadDir(dir string) (Image, error) {
	r, err := readRecord(dir)
	if err != nil {
		return Image{}, err
	}
	disk, err := filepath.Abs(filepath.Join(dir, r.rootFile()))
	if err != nil {
		return Image{}, err
	}
	if info, err := os.Stat(disk); err != nil || info.Size() != r.Bytes {
		return Image{}, warren.Errorf(warren.ErrNotFound, "root disk %s is missing or cut short; build or pull the image again", disk)
	}
	image := Image{
		ID: r.ID, Digest: r.Digest, RootDisk: disk, Bytes: cmp.Or(r.RootBytes, r.Bytes), Packs: r.Packs, RootDigest: r.RootDigest,
		Listings: r.Listings, Run: r.Run, Config: r.Config, Pulled: len(r.Layers) > 0,
	}
	for _, share := range image.Shares() {
		image.Bytes += share.Bytes
	}
	return image, nil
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
	info, err := os.Stat(filepath.Join(dir, r.rootFile()))
	if err != nil {
		return err
	}
	r.Version, r.Bytes = flattenedVersion, info.Size()
	if len(r.Packs) > 0 {
		r.Version = packedVersion
	}
	return writeJSON(filepath.Join(dir, recordFile), r)
}

func writeJSON(path string, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return durable.WriteFile(path, append(data, '\n'), 0o644)
}

// readVersioned decodes a JSON file into v, if its format is a known one.
func readVersioned(path string, v any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var head struct{ Version int }
	if err := json.Unmarshal(data, &head); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	if head.Version < flattenedVersion || head.Version > packedVersion {
		return warren.Errorf(warren.ErrUnsupported,
			"%s has format version %d, and this Warren reads up to version %d; use the release that wrote it, or a later one",
			path, head.Version, packedVersion)
	}
	if err := json.Unmarshal(data, v); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}

// newID names the image that inputs fully determine.
func newID(recipe string, inputs ...string) string {
	return digest.FromString(recipe + "\n" + strings.Join(inputs, "\n")).Encoded()
}

func validID(id string) bool { return digest.SHA256.Validate(id) == nil }
