package dataplane

import (
	"net/http"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/api/internal/transfer"
	"github.com/warren-sandbox/warren/guest/jupyter"
)

// runCode runs code in one of the sandbox's Jupyter kernels, and streams what comes of it.
func (s *server) runCode(w http.ResponseWriter, r *http.Request, t Target) {
	var code warren.Code
	_, err := reply.Query(r)
	if err == nil {
		err = reply.DecodeUpTo(w, r, jupyter.MaxCodeBytes, &code)
	}
	if err != nil {
		refuse(w, err)
		return
	}
	events, err := jupyter.Execute(r.Context(), t.Guest, code, t.Run.EnvVars)
	if err != nil {
		explain(r.Context(), commandError, err).once().write(w)
		return
	}
	defer events.Close()
	if transfer.Stream(s.paced(w), "application/x-ndjson", events) != nil {
		panic(http.ErrAbortHandler)
	}
}
