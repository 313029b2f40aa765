package packs

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/images/internal/erofs"
	"github.com/warren-sandbox/warren/images/internal/space"
)

func (l *Layout) describe() Description {
	d := Description{Version: formatVersion, Owner: l.owner, Devices: l.devices, Uses: make([]Use, len(l.packs))}
	uses := map[*pack]*Use{}
	for i, p := range l.packs {
		uses[p] = &d.Uses[i]
		uses[p].Pack = p.id
		for _, content := range p.contents {
			uses[p].PackBytes += content.space()
		}
	}
	for content, at := range l.places {
		uses[at.pack].Entries.add(at.entry)
		uses[at.pack].Bytes += content.space()
	}
	return d
}

// Store writes what the packs lack. First it tells room how much that is.
func (l *Layout) Store(ctx context.Context, room func(bytes int64) error) error {
	var written int64
	for i, use := range l.Description.Uses {
		err := l.claim.fill(ctx, l.packs[i], use.Entries, func(f *filler, lacking []place) error {
			written += spaceOf(lacking)
			if err := room(written); err != nil {
				return err
			}
			return f.copyIn(ctx, lacking)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// WriteRoot makes the layout's root at path, read-only and synced. name stands for the tree, and gives the filesystem its UUID.
// The root keeps its contents only once it is given to [Store.Keep].
func (l *Layout) WriteRoot(path, name string, tree *erofs.Node) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	err = l.writeRoot(f, name, tree)
	return errors.Join(err, f.Close())
}

func (l *Layout) writeRoot(f *os.File, name string, tree *erofs.Node) error {
	sum := sha256.Sum256([]byte(name))
	filesystem := erofs.Filesystem{UUID: [16]byte(sum[:]), Root: tree}
	var ids []string
	for _, p := range l.packs[:l.devices] {
		ids = append(ids, p.id)
		filesystem.Devices = append(filesystem.Devices, erofs.Device{Tag: p.id, Bytes: p.bytes})
	}
	filesystem.Label = wire.RootLabel(ids)
	out := space.Writer(f, filepath.Dir(f.Name()))
	size, err := filesystem.WriteTo(out)
	if errors.Is(err, erofs.ErrXattrsTooLarge) {
		return warren.Errorf(warren.ErrInvalid, "%w: a value may have under 64 KiB, and all of them under 256 KiB", err)
	}
	if err != nil {
		return fmt.Errorf("write the root disk: %w", err)
	}
	description, err := json.Marshal(l.Description)
	if err != nil {
		return err
	}
	if _, err := out.Write(description); err != nil {
		return err
	}
	if err := f.Truncate(roundUp(size+int64(len(description))+blockBytes, deviceAlignment)); err != nil {
		return err
	}
	if err := f.Chmod(0o444); err != nil {
		return err
	}
	return f.Sync()
}
