package client

import (
	"context"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/wire"
)

// OpenInVolume is [Client.Open] for a file in a volume.
func (c *Client) OpenInVolume(ctx context.Context, at wire.VolumePath) (*File, error) {
	if err := checkText("the path", at.Path); err != nil {
		return nil, err
	}
	return c.open(ctx, wire.CallVolumeOpen, wire.CapStorage, at)
}

// ActInVolume acts on a file in a volume. content is only for [wire.ActionWrite], and an error from it is returned as it is.
func (c *Client) ActInVolume(ctx context.Context, act wire.VolumeFile, content io.Reader) (warren.VolumeFile, error) {
	if err := checkText("the path", act.Path, act.Target); err != nil {
		return warren.VolumeFile{}, err
	}
	k, err := c.start(ctx, wire.CallVolumeFile, wire.CapStorage, act)
	if err != nil {
		return warren.VolumeFile{}, err
	}
	defer k.close()
	var file warren.VolumeFile
	if act.Action == wire.ActionWrite {
		_, err = k.stream(content, false, &file)
	} else {
		err = k.reply(&file)
	}
	if err == nil && !plausibleInVolume(file) {
		err = k.faultf("it described an impossible file")
	}
	return file, err
}

// ListVolume lists a directory of a volume, each directory before its entries. truncated says that it has more than a list can.
func (c *Client) ListVolume(ctx context.Context, list wire.VolumeList) (_ []warren.VolumeFile, truncated bool, _ error) {
	if err := checkText("the path", list.Path); err != nil {
		return nil, false, err
	}
	under := strings.TrimSuffix(path.Join("/", list.Path), "/") + "/"
	return search(ctx, c, wire.CallVolumeList, list, wire.MaxMatches, func(file warren.VolumeFile) bool {
		return plausibleInVolume(file) && strings.HasPrefix(file.Path, under)
	})
}

func plausibleInVolume(f warren.VolumeFile) bool {
	types := []warren.FileType{warren.RegularFile, warren.Directory, warren.Symlink, warren.OtherFile}
	return f.Path == path.Join("/", f.Path) && f.SizeBytes >= 0 && f.Mode <= 0o7777 && slices.Contains(types, f.Type)
}

// Generations says which of the guest's volumes were written before its last freeze.
func (c *Client) Generations(ctx context.Context) (g wire.Generations, err error) {
	err = c.do(ctx, wire.CallGenerations, wire.CapStorage, nil, &g)
	return g, err
}

// AwaitMounts returns once the guest has tried each of its mounts, with the cause if one failed. Only ctx bounds the wait.
func (c *Client) AwaitMounts(ctx context.Context) error {
	k, err := c.start(ctx, wire.CallAwaitMounts, wire.CapStorage, nil)
	if err != nil {
		return err
	}
	defer k.close()
	k.unhurried = true
	return k.reply(nil)
}

// WriteBack returns once the guest has uploaded what it wrote to its buckets, or says what it couldn't.
func (c *Client) WriteBack(ctx context.Context, w wire.WriteBack) error {
	return c.do(ctx, wire.CallWriteBack, wire.CapStorage, w, nil)
}
