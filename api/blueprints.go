package api

import (
	"encoding/json"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/control"
)

// beatEvery keeps proxies from ending a build that is quiet.
const beatEvery = 15 * time.Second

var blueprintListing = listing[warren.Blueprint]{
	facts: func(b warren.Blueprint) facts {
		return facts{id: b.SnapshotID, name: b.Name, createdBy: b.CreatedBy, createdAt: b.CreatedAt}
	},
}

func (s *server) listBlueprints(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	return blueprintListing.serve(w, r, caller.User, func(bool) ([]warren.Blueprint, error) { return s.Control.Blueprints.List(caller), nil })
}

func (s *server) getBlueprint(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	b, err := s.Control.Blueprints.Get(caller, r.PathValue("name"))
	return answer(w, http.StatusOK, b, err)
}

func (s *server) deleteBlueprint(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	if err := decode(w, r, &struct{}{}); err != nil {
		return err
	}
	return done(w, s.Control.Blueprints.Delete(r.Context(), caller, r.PathValue("name")))
}

// applyBlueprint refuses with a status until the build begins, and from then on with a last event.
func (s *server) applyBlueprint(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	a, err := readApplication(w, r)
	if err != nil {
		return err
	}
	var log *buildLog
	a.Begin = func() io.Writer {
		// Only once its body is read does a request end when its client leaves.
		_, _ = io.Copy(io.Discard, io.LimitReader(upload{r, http.NewResponseController(w)}, 1<<20))
		log = startBuildLog(w)
		return log
	}
	b, err := s.Control.Blueprints.Apply(r.Context(), caller, a)
	switch {
	case log == nil:
		return err
	case err != nil:
		log.end(map[string]any{"error": reply.Describe(err)})
	default:
		log.end(map[string]any{"blueprint": b})
	}
	return nil
}

// readApplication takes a blueprint as JSON, alone or as the first part of a form
// whose second is a tar of its files.
func readApplication(w http.ResponseWriter, r *http.Request) (a control.Application, err error) {
	q, err := reply.Query(r, "fresh")
	if err == nil {
		a.Fresh, err = boolean(q, "fresh")
	}
	if err != nil {
		return a, err
	}
	kind, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if kind != "multipart/form-data" {
		return a, reply.Decode(w, r, &a.Spec)
	}
	misshapen := warren.Invalidf("", `the form must have a part named "blueprint", and then may have one named "files"`)
	form := multipart.NewReader(upload{r, http.NewResponseController(w)}, parameters["boundary"])
	part, err := form.NextPart()
	if err != nil || part.FormName() != "blueprint" {
		return a, misshapen
	}
	if err := reply.Decode(w, &http.Request{Body: part}, &a.Spec); err != nil {
		return a, err
	}
	switch part, err := form.NextPart(); {
	case errors.Is(err, io.EOF):
	case err != nil || part.FormName() != "files":
		return a, misshapen
	default:
		a.Files = part
	}
	return a, nil
}

// buildLog sends what is written to it as events, each a line of JSON.
type buildLog struct {
	mu    sync.Mutex
	w     http.ResponseWriter
	beat  *time.Timer
	ended bool
}

func startBuildLog(w http.ResponseWriter) *buildLog {
	w.Header().Set("Content-Type", "application/x-ndjson")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	l := &buildLog{w: w}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.beat = time.AfterFunc(0, func() { _ = l.send(struct{}{}, false) })
	return l
}

func (l *buildLog) Write(p []byte) (int, error) {
	return len(p), l.send(map[string]string{"log": string(p)}, false)
}

func (l *buildLog) end(event any) { _ = l.send(event, true) }

func (l *buildLog) send(event any, last bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended {
		return nil
	}
	l.ended = last
	if !last {
		l.beat.Reset(beatEvery)
	}
	conn := http.NewResponseController(l.w)
	_ = conn.SetWriteDeadline(time.Now().Add(uploadStall))
	defer conn.SetWriteDeadline(time.Time{}) //nolint:errcheck // It fails only where there are no deadlines.
	if err := json.NewEncoder(l.w).Encode(event); err != nil {
		return err
	}
	return conn.Flush()
}
