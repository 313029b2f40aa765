package dataplane

import (
	"net/http"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/guest/wire"
)

// search is what glob and grep both take.
type search struct {
	Pattern string `json:"pattern"`
	Path    string `json:"path"`
	Limit   int    `json:"limit"`
}

func (q *search) check() error {
	if q.Path == "" {
		q.Path = "."
	}
	switch {
	case q.Pattern == "":
		return warren.Invalidf("pattern", "pattern can't be empty")
	case q.Limit < 0:
		return warren.Invalidf("limit", "limit can't be negative; leave it out for %d", wire.DefaultMatches)
	}
	return checkPath(q.Path)
}

type found[M any] struct {
	Matches   []M  `json:"matches"`
	Truncated bool `json:"truncated"`
}

type globMatch struct {
	Path       string `json:"path"`
	IsDir      bool   `json:"is_dir"`
	SizeBytes  int64  `json:"size_bytes"`
	ModifiedAt string `json:"modified_at"`
}

type grepMatch struct {
	Path string `json:"path"`
	Line int    `json:"line"`
	Text string `json:"text"`
}

func (s *server) glob(w http.ResponseWriter, r *http.Request, t Target) {
	var req search
	err := reply.Decode(w, r, &req)
	if err == nil {
		err = req.check()
	}
	if err != nil {
		refuse(w, err)
		return
	}
	result, err := t.Guest.Glob(r.Context(), wire.Glob{Pattern: req.Pattern, Path: req.Path, Limit: req.Limit, Run: t.Run})
	if err != nil {
		explain(r.Context(), readError, err).write(w)
		return
	}
	matches := make([]globMatch, len(result.Matches))
	for i, m := range result.Matches {
		// Whole seconds, since Python before 3.11 can't parse nanoseconds.
		matches[i] = globMatch{m.Path, m.IsDir, m.Size, m.ModTime.UTC().Format(time.RFC3339)}
	}
	reply.JSON(s.paced(w), http.StatusOK, found[globMatch]{matches, result.Truncated})
}

func (s *server) grep(w http.ResponseWriter, r *http.Request, t Target) {
	var req struct {
		search
		Glob string `json:"glob"`
	}
	err := reply.Decode(w, r, &req)
	if err == nil {
		err = req.check()
	}
	if err != nil {
		refuse(w, err)
		return
	}
	result, err := t.Guest.Grep(r.Context(), wire.Grep{Pattern: req.Pattern, Path: req.Path, Glob: req.Glob, Limit: req.Limit, Run: t.Run})
	if err != nil {
		explain(r.Context(), readError, err).write(w)
		return
	}
	matches := make([]grepMatch, len(result.Matches))
	for i, m := range result.Matches {
		matches[i] = grepMatch{m.Path, m.Line, m.Text}
	}
	reply.JSON(s.paced(w), http.StatusOK, found[grepMatch]{matches, result.Truncated})
}
