package dataplane

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"mime"
	"mime/multipart"
	"net/http"
	"strconv"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
)

// upload streams the one part of a multipart body into a file.
func (s *server) upload(w http.ResponseWriter, r *http.Request, t Target) {
	body := s.pacedBody(w, r)
	path, size, err := store(r, t, body)
	if err != nil {
		body.Discard(s.waits.grace)
		refuse(w, err)
		return
	}
	reply.JSON(w, http.StatusOK, map[string]any{"path": path, "size_bytes": size})
}

func store(r *http.Request, t Target, body io.Reader) (path string, size int64, err error) {
	query, err := parseQuery(r, "path", "mode")
	if err != nil {
		return "", 0, err
	}
	path = query.Get("path")
	if err := checkPath(path); err != nil {
		return "", 0, err
	}
	var mode uint64
	if query.Has("mode") {
		mode, err = strconv.ParseUint(query.Get("mode"), 8, 12)
		if err != nil || mode == 0 {
			return "", 0, warren.Invalidf("mode", "mode must be octal, from 1 to 7777")
		}
	}
	file, err := openPart(r.Header.Get("Content-Type"), body)
	if err != nil {
		return "", 0, err
	}
	size, err = t.Guest.Upload(r.Context(), path, fs.FileMode(mode), t.Run, file)
	if err != nil {
		return "", 0, explain(r.Context(), writeError, err)
	}
	return path, size, nil
}

// onlyPart reads a body's one part. It ends only once the body has ended
// properly, so that nothing is kept of a request that is then refused.
type onlyPart struct {
	parts *multipart.Reader
	part  *multipart.Part
}

func openPart(contentType string, body io.Reader) (io.Reader, error) {
	kind, params, _ := mime.ParseMediaType(contentType)
	if kind != "multipart/form-data" || params["boundary"] == "" {
		return nil, warren.Invalidf("file", `the body must be multipart/form-data, with one part named "file"`)
	}
	// The multipart reader asks for 4 KiB at a time.
	parts := multipart.NewReader(bufio.NewReaderSize(body, 256<<10), params["boundary"])
	part, err := parts.NextPart()
	if err != nil {
		return nil, warren.Invalidf("file", `the body has no part named "file": %v`, err)
	}
	if part.FormName() != "file" {
		return nil, extraPart(part)
	}
	return onlyPart{parts, part}, nil
}

func (o onlyPart) Read(p []byte) (int, error) {
	n, err := o.part.Read(p)
	if errors.Is(err, io.EOF) {
		var extra *multipart.Part
		extra, err = o.parts.NextPart()
		if err == nil {
			return n, extraPart(extra)
		}
	}
	if err != nil && err != io.EOF { //nolint:errorlint // NextPart wraps EOF when the last boundary is missing.
		return n, cutShort(err)
	}
	return n, err
}

func extraPart(part *multipart.Part) error {
	return warren.Invalidf("file", `the body has a part named %.64q; send just one, named "file"`, part.FormName())
}

// cutShort doesn't wrap err, which may be an EOF that isn't the end of the file.
func cutShort(err error) error {
	return &failure{http.StatusBadRequest, typeInvalid, clip("the request's body was cut short: " + err.Error())}
}
