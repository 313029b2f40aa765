package client

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"mime/multipart"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/warren-sandbox/warren"
)

// dataplane returns the path under which a sandbox serves commands and files.
func (c *Client) dataplane(ctx context.Context, sandbox string) (string, error) {
	id, err := c.sandboxID(ctx, sandbox)
	if err != nil {
		return "", err
	}
	return itemPath(prefix, id)
}

// UploadOptions adjusts an upload.
type UploadOptions struct {
	// Mode gives the file's permissions. Zero keeps those of a file that exists, and is otherwise 0644.
	Mode fs.FileMode
}

// Upload streams content to a file in the sandbox, making its parent
// directories. A relative path is under the sandbox's working directory. If the
// upload fails, a file that was there is unchanged.
func (c *Client) Upload(ctx context.Context, sandbox, path string, content io.Reader, opts UploadOptions) error {
	base, err := c.dataplane(ctx, sandbox)
	if err != nil {
		return err
	}
	q := url.Values{"path": {path}}
	if opts.Mode.Perm() != 0 {
		q.Set("mode", fmt.Sprintf("%04o", uint32(opts.Mode.Perm())))
	}
	// The form's head and tail are written ahead, so the content needs no pipe.
	var frame bytes.Buffer
	form := multipart.NewWriter(&frame)
	if _, err := form.CreateFormFile("file", "file"); err != nil {
		return err
	}
	head := int64(frame.Len())
	if err := form.Close(); err != nil {
		return err
	}
	body := io.MultiReader(io.LimitReader(&frame, head), content, &frame)
	_, err = exchange[none](ctx, c, http.MethodPost, base+"/upload?"+q.Encode(), form.FormDataContentType(), body)
	return err
}

// FileInfo describes a file in a sandbox. The guest supplies it, so check a
// Path before using it outside the sandbox.
type FileInfo struct {
	Path    string    `json:"path"`
	IsDir   bool      `json:"is_dir"`
	Size    int64     `json:"size_bytes"`
	ModTime time.Time `json:"modified_at"`
}

// File is a download in progress. Reading one that is cut short gives an error, never [io.EOF].
type File struct {
	io.ReadCloser
	// Size is -1 if it is unknown.
	Size int64
	// Mode holds the file's permissions.
	Mode fs.FileMode
}

// Download streams a file from the sandbox. The caller closes it.
func (c *Client) Download(ctx context.Context, sandbox, path string) (*File, error) {
	return c.DownloadFrom(ctx, sandbox, path, 0)
}

// DownloadFrom is [Client.Download] from a byte on, and the file's Size counts from there.
// An offset other than zero with no byte at it is a [warren.ErrInvalid].
func (c *Client) DownloadFrom(ctx context.Context, sandbox, path string, offset int64) (*File, error) {
	if offset < 0 {
		return nil, warren.Invalidf("offset", "the offset %d is negative; it counts from the file's start", offset)
	}
	base, err := c.dataplane(ctx, sandbox)
	if err != nil {
		return nil, err
	}
	ranged := *c
	ranged.offset = offset
	resp, err := ranged.send(ctx, http.MethodGet, base+"/download?"+url.Values{"path": {path}}.Encode(), "", nil)
	if err != nil {
		return nil, err
	}
	if offset > 0 && resp.StatusCode != http.StatusPartialContent {
		_ = resp.Body.Close()
		return nil, warren.Invalidf("offset", "the file is empty, or a proxy dropped the request's Range; download it from its start")
	}
	return fileIn(resp), nil
}

func fileIn(resp *http.Response) *File {
	mode, _ := strconv.ParseUint(resp.Header.Get("X-Warren-Mode"), 8, 32)
	return &File{ReadCloser: resp.Body, Size: resp.ContentLength, Mode: fs.FileMode(mode).Perm()}
}

// GlobQuery asks for files by name.
type GlobQuery struct {
	// Pattern is relative to Path, and may hold **, *, ? and [...].
	Pattern string `json:"pattern"`
	// Path is the sandbox's working directory if empty.
	Path string `json:"path,omitempty"`
	// Limit is the server's default if zero.
	Limit int `json:"limit,omitempty"`
}

// GlobResult holds the files that matched, with absolute paths.
type GlobResult struct {
	Matches []FileInfo `json:"matches"`
	// Truncated means that there were more.
	Truncated bool `json:"truncated"`
}

// Glob finds files by name.
func (c *Client) Glob(ctx context.Context, sandbox string, q GlobQuery) (GlobResult, error) {
	base, err := c.dataplane(ctx, sandbox)
	if err != nil {
		return GlobResult{}, err
	}
	return call[GlobResult](ctx, c, http.MethodPost, base+"/glob", q)
}

// GrepQuery asks for lines that hold a text.
type GrepQuery struct {
	// Pattern is literal text.
	Pattern string `json:"pattern"`
	// Path is the sandbox's working directory if empty.
	Path string `json:"path,omitempty"`
	// Glob narrows the files. Without a "/" it tests base names at any depth.
	Glob string `json:"glob,omitempty"`
	// Limit is the server's default if zero.
	Limit int `json:"limit,omitempty"`
}

// GrepResult holds the lines that matched.
type GrepResult struct {
	Matches []GrepMatch `json:"matches"`
	// Truncated means that there were more.
	Truncated bool `json:"truncated"`
}

// GrepMatch is one line of a file. Lines count from 1.
type GrepMatch struct {
	Path string `json:"path"`
	Line int    `json:"line"`
	Text string `json:"text"`
}

// Grep finds lines by their text.
func (c *Client) Grep(ctx context.Context, sandbox string, q GrepQuery) (GrepResult, error) {
	base, err := c.dataplane(ctx, sandbox)
	if err != nil {
		return GrepResult{}, err
	}
	return call[GrepResult](ctx, c, http.MethodPost, base+"/grep", q)
}
