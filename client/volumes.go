package client

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"strconv"

	"github.com/warren-sandbox/warren"
)

const volumes = prefix + "/volumes"

// VolumeSpec describes a volume to create.
type VolumeSpec struct {
	Name string `json:"name"`
	// SizeBytes is rounded up to a whole GiB. A clone has its source's, so leave it out there.
	SizeBytes   int64             `json:"size_bytes,omitempty"`
	Description string            `json:"description,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
}

// CreateVolume makes an empty volume.
func (c *Client) CreateVolume(ctx context.Context, spec VolumeSpec) (warren.Volume, error) {
	return call[warren.Volume](ctx, c, http.MethodPost, volumes, spec)
}

// CloneVolume makes a volume that has all that another has now.
func (c *Client) CloneVolume(ctx context.Context, volume string, spec VolumeSpec) (warren.Volume, error) {
	return callItem[warren.Volume](ctx, c, http.MethodPost, volumes, volume, "/clone", spec)
}

// Volume returns one volume, by its name or ID.
func (c *Client) Volume(ctx context.Context, volume string) (warren.Volume, error) {
	return callItem[warren.Volume](ctx, c, http.MethodGet, volumes, volume, "", nil)
}

// Volumes lists volumes.
func (c *Client) Volumes(ctx context.Context, f Filter) ([]warren.Volume, error) {
	return list[warren.Volume](ctx, c, volumes, f.query())
}

// VolumeUpdate changes a volume. A nil field changes nothing.
type VolumeUpdate struct {
	Description *string `json:"description,omitempty"`
	// Labels replaces the volume's whole.
	Labels map[string]string `json:"labels,omitzero"`
}

// UpdateVolume changes a volume and returns it.
func (c *Client) UpdateVolume(ctx context.Context, volume string, u VolumeUpdate) (warren.Volume, error) {
	return callItem[warren.Volume](ctx, c, http.MethodPatch, volumes, volume, "", u)
}

// DeleteVolume removes a volume with its files. One that a sandbox has is a [warren.ErrConflict].
func (c *Client) DeleteVolume(ctx context.Context, volume string) error {
	_, err := callItem[none](ctx, c, http.MethodDelete, volumes, volume, "", nil)
	return err
}

// VolumeFileOptions adjusts a change to a volume's files.
type VolumeFileOptions struct {
	// Mode gives the permissions. Zero keeps those of a file that exists, and is otherwise 0644, or 0755 for a directory.
	Mode fs.FileMode
	// UID and GID, if they are nil, are those of a file that exists, or else of the directory that it is in.
	UID, GID *uint32
	// Exclusive makes it a [warren.ErrConflict] if something has the name.
	Exclusive bool
}

func (o VolumeFileOptions) query(path string) url.Values {
	q := url.Values{"path": {path}}
	if o.Mode.Perm() != 0 {
		q.Set("mode", fmt.Sprintf("%04o", uint32(o.Mode.Perm())))
	}
	if o.UID != nil {
		q.Set("uid", fmt.Sprint(*o.UID))
	}
	if o.GID != nil {
		q.Set("gid", fmt.Sprint(*o.GID))
	}
	if o.Exclusive {
		q.Set("exclusive", "true")
	}
	return q
}

func (c *Client) actInVolume(ctx context.Context, method, volume, route string, q url.Values, body io.Reader) (warren.VolumeFile, error) {
	base, err := itemPath(volumes, volume)
	if err != nil {
		return warren.VolumeFile{}, err
	}
	return exchange[warren.VolumeFile](ctx, c, method, base+route+"?"+q.Encode(), "application/octet-stream", body)
}

// UploadToVolume streams content to a file in a volume, making its parent directories. It needs no
// sandbox, and returns once the file is on disk. If it fails, a file that was there is unchanged.
func (c *Client) UploadToVolume(ctx context.Context, volume, path string, content io.Reader, opts VolumeFileOptions) error {
	// The caller closes it.
	_, err := c.actInVolume(ctx, http.MethodPut, volume, "/content", opts.query(path), io.NopCloser(content))
	return err
}

// DownloadFromVolume streams a file from a volume. The caller closes it.
func (c *Client) DownloadFromVolume(ctx context.Context, volume, path string) (*File, error) {
	base, err := itemPath(volumes, volume)
	if err != nil {
		return nil, err
	}
	query := url.Values{"path": {path}}
	resp, err := c.send(ctx, http.MethodGet, base+"/content?"+query.Encode(), "", nil) //nolint:bodyclose // The caller closes it.
	if err != nil {
		return nil, err
	}
	return fileIn(resp), nil
}

// MakeVolumeDir makes a directory in a volume, and its parents.
func (c *Client) MakeVolumeDir(ctx context.Context, volume, path string, opts VolumeFileOptions) error {
	_, err := c.actInVolume(ctx, http.MethodPost, volume, "/dirs", opts.query(path), nil)
	return err
}

// MakeVolumeLink makes a symbolic link in a volume, in place of any file of that name.
func (c *Client) MakeVolumeLink(ctx context.Context, volume, path, target string) error {
	_, err := c.actInVolume(ctx, http.MethodPost, volume, "/links", url.Values{"path": {path}, "target": {target}}, nil)
	return err
}

// ChangeVolumeFile gives a file in a volume another mode or owner.
func (c *Client) ChangeVolumeFile(ctx context.Context, volume, path string, opts VolumeFileOptions) error {
	_, err := c.actInVolume(ctx, http.MethodPatch, volume, "/files", opts.query(path), nil)
	return err
}

// RemoveFromVolume removes a file from a volume, or a directory with all that is in it.
func (c *Client) RemoveFromVolume(ctx context.Context, volume, path string) error {
	_, err := c.actInVolume(ctx, http.MethodDelete, volume, "/files", url.Values{"path": {path}}, nil)
	return err
}

// VolumeFile describes a file in a volume. It describes a symbolic link itself.
func (c *Client) VolumeFile(ctx context.Context, volume, path string) (warren.VolumeFile, error) {
	return c.actInVolume(ctx, http.MethodGet, volume, "/stat", url.Values{"path": {path}}, nil)
}

// VolumeListing holds files in the order of their paths.
type VolumeListing struct {
	Files []warren.VolumeFile `json:"files"`
	// Truncated means that there were more.
	Truncated bool `json:"truncated"`
}

// VolumeFiles lists a directory of a volume. depth is 1 for the directory's own entries.
func (c *Client) VolumeFiles(ctx context.Context, volume, path string, depth int) (VolumeListing, error) {
	q := url.Values{"path": {path}, "depth": {strconv.Itoa(depth)}}
	return callItem[VolumeListing](ctx, c, http.MethodGet, volumes, volume, "/files?"+q.Encode(), nil)
}
