package dataplane

import (
	"context"
	"errors"
	"net/http"

	"github.com/warren-sandbox/warren/api/internal/transfer"
	"github.com/warren-sandbox/warren/guest/client"
)

// File says what to serve, and how.
type File = transfer.File

func (s *server) download(w http.ResponseWriter, r *http.Request, t Target) {
	query, err := parseQuery(r, "path")
	if err == nil {
		err = checkPath(query.Get("path"))
	}
	if err != nil {
		refuse(w, err)
		return
	}
	s.serveFile(w, r, t, File{Path: query.Get("path")})
}

// serveFile serves a file, or one range of it.
func (s *server) serveFile(w http.ResponseWriter, r *http.Request, t Target, f File) {
	file, err := t.Guest.Open(r.Context(), f.Path, t.Run)
	if err != nil {
		explain(r.Context(), readError, err).write(w)
		return
	}
	s.serveOpened(w, r, file, f)
}

// serveOpened closes the file.
func (s *server) serveOpened(w http.ResponseWriter, r *http.Request, file *client.File, f File) {
	defer file.Close()

	err := transfer.ServeFile(s.paced(w), r, file, f)
	if err == nil {
		return
	}
	if !errors.Is(err, context.Canceled) {
		s.log.WarnContext(r.Context(), "download broke off", "sandbox", r.PathValue("id"), "error", err)
	}
	panic(http.ErrAbortHandler)
}
