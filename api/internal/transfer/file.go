package transfer

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"path"
	"strings"

	"github.com/warren-sandbox/warren/guest/client"
)

// File says what to serve, and how.
type File struct {
	Path, ContentType string
	Inline            bool
}

// ServeFile serves a guest's file, or one range of it. After an error the reply is not whole, and must be aborted.
func ServeFile(w Writer, r *http.Request, file *client.File, f File) error {
	// A guest's file must never run as a page on the API's origin.
	h, disposition := w.Header(), "attachment"
	if f.Inline {
		disposition = "inline"
	}
	h.Set("Content-Type", cmp.Or(f.ContentType, "application/octet-stream"))
	h.Set("Content-Disposition", mime.FormatMediaType(disposition, map[string]string{"filename": path.Base(f.Path)}))
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Content-Security-Policy", "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cache-Control", "private, no-cache")
	h.Set("ETag", file.Info.ETag)
	h.Set("X-Warren-Mode", fmt.Sprintf("%04o", file.Info.Mode&0o777))

	// Several ranges get the whole file, as HTTP allows.
	if strings.Contains(r.Header.Get("Range"), ",") {
		r = r.Clone(r.Context())
		r.Header.Del("Range")
	}
	content := &watchedFile{ReadSeeker: file}
	http.ServeContent(w, r, "", file.Info.ModTime, content)
	return content.err
}

// watchedFile keeps the error that [http.ServeContent] ignores.
type watchedFile struct {
	io.ReadSeeker
	err error
}

func (f *watchedFile) Read(p []byte) (int, error) {
	n, err := f.ReadSeeker.Read(p)
	if !errors.Is(err, io.EOF) {
		f.err = err
	}
	return n, err
}
