package e2b

import (
	"io"
	"net/http"
	"regexp"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/api/internal/transfer"
	"github.com/warren-sandbox/warren/guest/jupyter"
)

// isAboutContexts matches the routes of a sandbox's Jupyter server that run no code.
var isAboutContexts = regexp.MustCompile(`^(GET /health|(GET|POST) /contexts|DELETE /contexts/[\w-]+|POST /contexts/[\w-]+/restart)$`)

// kernelHandler passes the routes of the code interpreter on to the sandbox's Jupyter server.
func kernelHandler(route string) guestHandler {
	return func(w http.ResponseWriter, r *http.Request, v visit) error {
		lines, err := callKernels(w, r, v, route)
		if err != nil {
			return err
		}
		defer lines.Close()
		if transfer.Stream(transfer.NewWriter(w, stall), "application/json", lines) != nil {
			panic(http.ErrAbortHandler)
		}
		return nil
	}
}

func callKernels(w http.ResponseWriter, r *http.Request, v visit, route string) (io.ReadCloser, error) {
	method, path, _ := strings.Cut(route, " ")
	switch {
	case route == "POST /execute":
		var code warren.Code
		if err := reply.DecodeUpTo(w, r, jupyter.MaxCodeBytes, &code); err != nil {
			return nil, err
		}
		return jupyter.Execute(r.Context(), v.Guest, code, v.Run.EnvVars)
	case route == "POST /contexts":
		var fields struct {
			Language string `json:"language,omitempty"`
			Cwd      string `json:"cwd,omitempty"`
		}
		if err := decode(w, r, &fields); err != nil {
			return nil, err
		}
		return jupyter.Call(r.Context(), v.Guest, method, path, fields)
	case isAboutContexts.MatchString(route):
		return jupyter.Call(r.Context(), v.Guest, method, path, nil)
	}
	return nil, errNoRoute(r)
}
