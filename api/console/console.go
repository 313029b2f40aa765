// Package console serves the files of the web console, which is a client of the API
// like any other. It sets no cookie: its page keeps the key, and sends that in a
// header, so no other page's requests carry it.
//
// It is implementation, and no part of Warren's Go API.
package console

import (
	"bytes"
	"embed"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
)

// Path is where the console is, and Pattern its route.
const (
	Path    = "/console/"
	Pattern = "GET " + Path + "{file...}"
)

const (
	// With no trusted types, the browser refuses every way of turning a string into markup or code.
	basePolicy = "default-src 'none'; script-src 'self'; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; " +
		"trusted-types 'none'; "
	pagePolicy = basePolicy + "style-src 'self'; img-src 'self'; connect-src 'self'; frame-src 'self'; frame-ancestors 'none'"
	// The frame reads a guest's escape sequences, with code that needs inline styles. So it has
	// an origin of its own, and can't reach the key or the API, open a window or navigate the page.
	framePolicy = basePolicy + "style-src 'self' 'unsafe-inline'; frame-ancestors 'self'; sandbox allow-scripts"
	frameFile   = "frame.html"
)

//go:embed static
var static embed.FS

// contentTypes doesn't depend on the host's table, which may lack modules.
var contentTypes = map[string]string{
	".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".mjs": "text/javascript", ".svg": "image/svg+xml",
}

// Handler serves [Pattern]. xterm.js is looked for in terminalDir at each request, so it can come later.
func Handler(terminalDir string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		name := r.PathValue("file")
		if name == "" {
			name = "index.html"
		}
		data, err := read(name, terminalDir)
		if err != nil {
			reply.Error(w, err)
			return
		}
		h := w.Header()
		h.Set("Content-Type", contentTypes[path.Ext(name)]+"; charset=utf-8")
		h.Set("X-Content-Type-Options", "nosniff")
		h.Set("Cache-Control", "no-cache")
		h.Set("Referrer-Policy", "no-referrer")
		// The frame loads its modules from another origin. These files are the same for everyone.
		h.Set("Access-Control-Allow-Origin", "*")
		if name == frameFile {
			h.Set("Content-Security-Policy", framePolicy)
		} else {
			h.Set("Content-Security-Policy", pagePolicy)
			// A guest's page that opens the console keeps no handle on its window.
			h.Set("Cross-Origin-Opener-Policy", "same-origin")
		}
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	})
}

func read(name, terminalDir string) ([]byte, error) {
	if name != "xterm.mjs" && name != "xterm.css" {
		data, err := static.ReadFile("static/" + name)
		if err != nil {
			return nil, warren.Errorf(warren.ErrNotFound, "the console has no file %.80q", name)
		}
		return data, nil
	}
	data, err := os.ReadFile(filepath.Join(terminalDir, name))
	if terminalDir == "" || errors.Is(err, fs.ErrNotExist) {
		return nil, warren.Errorf(warren.ErrNotFound,
			"the terminal is off, because this node's assets lack xterm.js; run `sudo warren setup` on it, with npm installed")
	}
	return data, err
}
