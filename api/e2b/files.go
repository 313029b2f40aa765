package e2b

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"path"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/api/internal/transfer"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	maxPathBytes   = 4096
	maxUserBytes   = 256
	metadataPrefix = "X-Metadata-"
	// maxMetadataBytes is within what ext4 holds for one file.
	maxMetadataBytes = 3 << 10
	maxUploadedFiles = 10_000
	// maxUploadedPathBytes bounds what a guest can make the node hold for its reply.
	maxUploadedPathBytes = 4 << 20
)

var errLongList = warren.Invalidf("depth",
	"the list would have over %d entries, or %d MiB; ask for less", wire.MaxMatches, wire.MaxMatchBytes>>20)

// cutShort doesn't wrap err, which may be an EOF that isn't the end of the file.
func cutShort(err error) error {
	return fail(http.StatusBadRequest, "the request's body was cut short or is malformed: %v", err)
}

func placeIn(r *http.Request, v visit) (wire.Place, error) {
	query, err := reply.Query(r, "path", "username", "signature", "signature_expiration")
	return wire.Place{Path: query.Get("path"), Run: v.Run.With(warren.RunConfig{User: query.Get("username")})}, err
}

func download(w http.ResponseWriter, r *http.Request, v visit) error {
	at, err := placeIn(r, v)
	if err != nil {
		return err
	}
	file, err := v.Guest.OpenAt(r.Context(), at)
	if err == nil {
		serveFile(w, r, file)
	}
	return err
}

// serveFile closes the file.
func serveFile(w http.ResponseWriter, r *http.Request, file *client.File) {
	defer file.Close()
	if transfer.ServeFile(transfer.NewWriter(w, stall), r, file, transfer.File{Path: file.Info.Path}) != nil {
		panic(http.ErrAbortHandler)
	}
}

// uploadFiles writes a body that is one file, or each part of one that is a form.
func uploadFiles(w http.ResponseWriter, r *http.Request, v visit) error {
	at, err := placeIn(r, v)
	if err != nil {
		return err
	}
	metadata, err := metadataIn(r.Header)
	if err != nil {
		return err
	}
	written, pathBytes := []map[string]any{}, 0
	err = eachFile(r.Header, transfer.NewBody(w, r, stall), at.Path, func(name string, content io.Reader) error {
		if len(written) == maxUploadedFiles {
			return warren.Errorf(warren.ErrTooLarge, "a request may have %d files; those were written", maxUploadedFiles)
		}
		where, err := v.Guest.UploadAt(r.Context(), wire.Upload{Path: name, Run: at.Run, Metadata: metadata}, content)
		pathBytes += len(where)
		if pathBytes > maxUploadedPathBytes {
			return warren.Errorf(warren.ErrTooLarge, "a request's paths may take %d MiB; those files were written", maxUploadedPathBytes>>20)
		}
		shown := map[string]any{"name": path.Base(where), "type": "file", "path": where}
		if len(metadata) > 0 {
			shown["metadata"] = metadata
		}
		written = append(written, shown)
		return err
	})
	return answer(w, http.StatusOK, written, err)
}

// metadataIn is never nil, since an upload replaces any that a file had.
func metadataIn(header http.Header) (map[string]string, error) {
	metadata, size := map[string]string{}, 0
	for name, values := range header {
		if key, ok := strings.CutPrefix(name, metadataPrefix); ok && key != "" {
			metadata[strings.ToLower(key)] = values[0]
			// Each attribute also takes a header on the disk.
			size += len(key) + len(values[0]) + 32
		}
	}
	if size > maxMetadataBytes {
		return nil, warren.Invalidf("", "a file's metadata may take %d KiB", maxMetadataBytes>>10)
	}
	return metadata, nil
}

// eachFile calls write with each file of a body. only, unless it is empty, is the path of the one file that there may be.
func eachFile(header http.Header, body io.Reader, only string, write func(path string, content io.Reader) error) (err error) {
	switch encoding := header.Get("Content-Encoding"); encoding {
	case "", "identity":
	case "gzip":
		if body, err = gzip.NewReader(body); err != nil {
			return cutShort(err)
		}
	default:
		return unsupported(fmt.Sprintf("the Content-Encoding %.40q", encoding), "use gzip or none")
	}
	kind, parameters, _ := mime.ParseMediaType(header.Get("Content-Type"))
	switch {
	case kind == "multipart/form-data":
		// The multipart reader asks for 4 KiB at a time.
		return eachPart(multipart.NewReader(bufio.NewReaderSize(body, 256<<10), parameters["boundary"]), only, write)
	case kind != "application/octet-stream":
		return warren.Invalidf("", "the body must be multipart/form-data or application/octet-stream, and not %.80q", kind)
	case only == "":
		return warren.Invalidf("path", "path is missing")
	}
	return write(only, clientsFault{body})
}

func eachPart(form *multipart.Reader, only string, write func(path string, content io.Reader) error) error {
	for first := true; ; first = false {
		part, err := form.NextRawPart()
		if err == io.EOF { // It wraps EOF when the last boundary is missing.
			return nil
		}
		if err != nil {
			return cutShort(err)
		}
		// Part.FileName would drop the directories.
		_, disposition, _ := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
		name := cmp.Or(only, disposition["filename"])
		switch {
		case disposition["name"] != "file" || name == "":
			return warren.Invalidf("", `each part must be named "file", and have a filename unless the query has path`)
		case only != "" && !first:
			return warren.Invalidf("path", "with path there may be only one file, and that was written")
		}
		if err := write(name, clientsFault{part}); err != nil {
			return err
		}
	}
}

// clientsFault marks the errors of a request's body, which a guest's could be taken for.
type clientsFault struct{ io.Reader }

func (c clientsFault) Read(p []byte) (int, error) {
	n, err := c.Reader.Read(p)
	if err != nil && err != io.EOF { //nolint:errorlint // One that wraps EOF is not the end of the file.
		err = cutShort(err)
	}
	return n, err
}
