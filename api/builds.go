package api

import (
	"encoding/json"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/control"
)

// beatEvery keeps proxies from ending a build that is quiet.
const beatEvery = 15 * time.Second

func (s *server) buildDockerfile(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	var n control.NewBuild
	req, err := readBuildRequest(w, r, "build", &n.Spec)
	if err != nil {
		return err
	}
	n.Fresh = req.fresh
	n.Context = req.context
	n.Begin = req.begin
	if req.files != nil {
		return req.misshapen
	}
	snapshot, err := s.Control.Builds.Build(r.Context(), caller, n)
	return req.end("snapshot", snapshot, err)
}

// buildRequest is a request for a build or a blueprint. It is refused with a status until the work begins, and then with a last event.
type buildRequest struct {
	w http.ResponseWriter
	r *http.Request

	fresh bool
	// files is a blueprint's tar, or nil. context is a Dockerfile's, which follows it.
	files, context io.Reader
	// misshapen is the error for a form with the wrong parts.
	misshapen error
	// log is nil until the work begins.
	log *buildLog
}

// readBuildRequest reads JSON into spec. That comes alone, or as the first part of a form, with that name, whose others are tars.
func readBuildRequest(w http.ResponseWriter, r *http.Request, name string, spec any) (*buildRequest, error) {
	req := &buildRequest{w: w, r: r, context: strings.NewReader("")}
	req.misshapen = warren.Invalidf("",
		`the form must have a part named %q, and then may have one named "files" for a blueprint, and one named "context"`, name)
	q, err := reply.Query(r, "fresh")
	if err != nil {
		return nil, err
	}
	req.fresh, err = boolean(q, "fresh")
	if err != nil {
		return nil, err
	}
	kind, parameters, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	if kind != "multipart/form-data" {
		return req, reply.Decode(w, r, spec)
	}
	form := multipart.NewReader(upload{r, http.NewResponseController(w)}, parameters["boundary"])
	part, err := form.NextPart()
	if err != nil || part.FormName() != name {
		return nil, req.misshapen
	}
	if err := reply.Decode(w, &http.Request{Body: part}, spec); err != nil {
		return nil, err
	}
	part, err = form.NextPart()
	switch {
	case errors.Is(err, io.EOF):
	case err == nil && part.FormName() == "context":
		req.context = part
	case err == nil && part.FormName() == "files":
		req.files = part
		req.context = &laterPart{form: form, name: "context", misshapen: req.misshapen}
	default:
		return nil, req.misshapen
	}
	return req, nil
}

// laterPart is the next part of a form, which can be opened only once the one before it has been read. It is empty if there is none.
type laterPart struct {
	form      *multipart.Reader
	name      string
	misshapen error
	part      *multipart.Part
}

func (l *laterPart) Read(p []byte) (int, error) {
	if l.part == nil {
		part, err := l.form.NextPart()
		if err != nil {
			return 0, err
		}
		if part.FormName() != l.name {
			return 0, l.misshapen
		}
		l.part = part
	}
	return l.part.Read(p)
}

// begin starts the reply, and returns where the log goes.
func (req *buildRequest) begin() io.Writer {
	// Only once its body is read does a request end when its client leaves.
	_, _ = io.Copy(io.Discard, io.LimitReader(upload{req.r, http.NewResponseController(req.w)}, 1<<20))
	req.log = startBuildLog(req.w)
	return req.log
}

// end sends the last event, which has the result under that name, or returns the error of a request that never began.
func (req *buildRequest) end(name string, result any, err error) error {
	switch {
	case req.log == nil:
		return err
	case err != nil:
		req.log.end(map[string]any{"error": reply.Describe(err)})
	default:
		req.log.end(map[string]any{name: result})
	}
	return nil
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
