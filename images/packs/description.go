package packs

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/images/internal/erofs"
)

const (
	formatVersion = 1
	// maxDescriptionBytes is above what the largest image needs.
	maxDescriptionBytes = 64 << 20
)

// ErrDamaged means that a root or a pack is not as it was written.
var ErrDamaged = errors.New("is damaged")

// Description says what a root needs. It is stored as JSON, after the root's filesystem.
type Description struct {
	Version int `json:"version"`
	// Owner is that of its [Pool].
	Owner string `json:"owner"`
	// Uses begins with the packs that are its devices, in order. The rest have the files that only its lower layers show.
	Uses    []Use `json:"uses"`
	Devices int   `json:"devices"`
}

// Share is how much of a pack a root uses.
type Share struct {
	Pack string `json:"pack"`
	// PackBytes is what all the pack's contents would take, and Bytes what the root's do.
	PackBytes int64 `json:"pack_bytes"`
	Bytes     int64 `json:"bytes"`
}

// Use is what a root needs of one pack.
type Use struct {
	Share
	// Entries has a bit for each content in the pack's index, from the lowest bit of the first byte.
	Entries entrySet `json:"entries,omitempty"`
}

// Packed reports whether the root has packs. One that has none is a flattened disk.
func (d Description) Packed() bool { return d.Devices > 0 }

func (d Description) hash() [sha256.Size]byte { return sha256.Sum256(fmt.Append(nil, d)) }

// Shares lists how much it uses of each pack.
func (d Description) Shares() (shares []Share) {
	for _, use := range d.Uses {
		shares = append(shares, use.Share)
	}
	return shares
}

// Describe reads a root's description. That of a flattened disk is empty.
func Describe(root string) (Description, error) {
	f, err := os.Open(root)
	if err != nil {
		return Description{}, err
	}
	defer f.Close()
	label := make([]byte, wire.LabelBytes)
	if _, err := f.ReadAt(label, 0); err != nil && !errors.Is(err, io.EOF) {
		return Description{}, err
	}
	if wire.ParseRootLabel(label) == nil {
		return Description{}, nil
	}
	d, err := readDescription(f)
	_, unreadable := errors.AsType[*os.PathError](err)
	switch {
	case d.Version > formatVersion:
		return Description{}, warren.Errorf(warren.ErrUnsupported,
			"%s has format version %d, and this Warren reads version %d; use the release that wrote it, or a later one",
			root, d.Version, formatVersion)
	case unreadable:
		return Description{}, err
	case err != nil:
		return Description{}, fmt.Errorf("its root disk %w: %w", ErrDamaged, err)
	}
	return d, nil
}

func readDescription(root io.ReaderAt) (d Description, _ error) {
	start, err := erofs.Size(root)
	if err != nil {
		return d, err
	}
	if err := json.NewDecoder(io.NewSectionReader(root, start, maxDescriptionBytes)).Decode(&d); err != nil {
		return d, err
	}
	if d.Devices < 1 || d.Devices > min(len(d.Uses), wire.MaxPacks) {
		return d, fmt.Errorf("it names %d devices", d.Devices)
	}
	for _, use := range d.Uses {
		if !isID(use.Pack) {
			return d, fmt.Errorf("%.80q is no pack's id", use.Pack)
		}
	}
	return d, nil
}
