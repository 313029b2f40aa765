// Package jupyter owns the server that runs code in a guest's Jupyter kernels: its files, which
// are in server, the blueprint that starts it, and the host's way of calling it.
//
// It is implementation, and no part of Warren's Go API.
package jupyter

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	// Port is the server's, on the guest's loopback.
	Port = 49999
	// MaxCodeBytes bounds a request to run code.
	MaxCodeBytes = 16 << 20

	dir            = "/usr/local/lib/warren-jupyter"
	maxHeaderBytes = 64 << 10
)

//go:embed server/*.py server/*.js
var files embed.FS

// Blueprint returns the blueprint of [warren.JupyterSnapshot], and the tar of its files.
// The server runs as root, so that code can install packages.
func Blueprint() (warren.BlueprintSpec, []byte) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	// Neither the files nor the buffer can fail.
	_ = w.AddFS(files)
	_ = w.Close()
	return warren.BlueprintSpec{
		Name:        warren.JupyterSnapshot,
		Description: "Debian, with Jupyter's kernel running, and numpy, pandas and matplotlib",
		RunConfig:   warren.RunConfig{User: "user", WorkDir: "/home/user"},
		Files:       []warren.BlueprintFile{{Path: dir, Source: "server"}},
		Start:       "exec sudo sh -c 'while :; do /usr/bin/python3 " + dir + "/warren_server.py; sleep 1; done'",
		Ready:       fmt.Sprintf("curl --fail --silent --max-time 60 http://127.0.0.1:%d/health", Port),
	}, archive.Bytes()
}

// Execute is [Call] for the events of some code, as lines of JSON.
// sandboxEnv has the sandbox's variables, which a kernel that was started in its snapshot lacks.
func Execute(ctx context.Context, guest *client.Client, code warren.Code, sandboxEnv map[string]string) (io.ReadCloser, error) {
	if code.TimeoutSeconds < 0 {
		return nil, wire.Errorf(wire.CodeInvalid, "timeout_seconds must not be negative")
	}
	for name, value := range code.EnvVars {
		if name == "" || strings.ContainsAny(name, "=\x00") || strings.ContainsRune(value, 0) {
			return nil, wire.Errorf(wire.CodeInvalid, `env_vars: %.80q must be a name without "=", and have no NUL byte in it or its value`, name)
		}
	}
	return Call(ctx, guest, http.MethodPost, "/execute", struct {
		warren.Code
		SandboxEnv map[string]string `json:"sandbox_env"`
	}{code, sandboxEnv})
}

// Call returns the body of the server's answer, which is the guest's word. The connection lasts
// until ctx ends, which interrupts any code that still runs. A refusal is a [*wire.Error].
func Call(ctx context.Context, guest *client.Client, method, path string, fields any) (io.ReadCloser, error) {
	var body bytes.Buffer
	if fields != nil {
		if err := json.NewEncoder(&body).Encode(fields); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, fmt.Sprintf("http://localhost:%d%s", Port, path), &body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	conn, err := guest.DialPort(ctx, Port)
	if refusal, ok := errors.AsType[*wire.Error](err); ok && refusal.Code == wire.CodeNotFound {
		return nil, wire.Errorf(wire.CodeInvalid,
			"the sandbox has no Jupyter server running; create it from the snapshot %s, which E2B calls code-interpreter-v1",
			warren.JupyterSnapshot)
	}
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: maxHeaderBytes,
		DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil },
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	answer, err := transport.RoundTrip(request)
	if err != nil {
		return nil, warren.Errorf(warren.ErrUnavailable, "no answer from the sandbox's Jupyter server: %.300w", err)
	}
	if answer.StatusCode != http.StatusOK {
		defer answer.Body.Close()
		return nil, refusalIn(answer)
	}
	return answer.Body, nil
}

func refusalIn(answer *http.Response) error {
	var body struct{ Message string }
	// With no message, the status is all that is known.
	_ = json.NewDecoder(io.LimitReader(answer.Body, maxHeaderBytes)).Decode(&body)
	codes := map[int]wire.Code{http.StatusBadRequest: wire.CodeInvalid, http.StatusNotFound: wire.CodeNotFound}
	message := cmp.Or(body.Message, fmt.Sprint("the sandbox's Jupyter server answered ", answer.StatusCode))
	return client.Sanitize(wire.Error{Code: cmp.Or(codes[answer.StatusCode], wire.CodeFailed), Message: message})
}
