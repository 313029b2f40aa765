package e2e

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testnet"
)

var (
	// world is all that a node under test can reach, and worldCA the file of its CA.
	world   *testnet.World
	worldCA string
)

// enterWorld leaves the machine's own network for good, since every guest has a way out.
func enterWorld() (leave func(), err error) {
	if err := testnet.Isolate(); err != nil {
		return nil, err
	}
	if world, err = testnet.NewWorld(); err != nil {
		return nil, err
	}
	f, err := os.CreateTemp("", "world-ca-")
	if err != nil {
		return nil, err
	}
	worldCA = f.Name()
	_, err = f.Write(world.PEM)
	return func() { _ = os.Remove(worldCA) }, errors.Join(err, f.Close())
}

func newHostName(label string) string {
	return label + "." + strings.ToLower(rand.Text()[:8]) + ".test"
}

// site is a server that notes each request, and says which Authorization it had.
type site struct {
	name string
	mu   sync.Mutex
	seen []string
}

func newSite(label string) *site {
	s := &site{name: newHostName(label)}
	world.Host(s.name, func(w http.ResponseWriter, r *http.Request) {
		login := r.Header.Get("Authorization")
		s.mu.Lock()
		s.seen = append(s.seen, strings.TrimSpace(r.URL.Path+" "+login))
		s.mu.Unlock()
		var body io.Writer = w
		switch r.URL.Path {
		case "/redirect":
			http.Redirect(w, r, r.URL.Query().Get("to"), http.StatusFound)
			return
		case "/gzip":
			w.Header().Set("Content-Encoding", "gzip")
			compressed := gzip.NewWriter(w)
			defer compressed.Close()
			body = compressed
		}
		w.Header().Set("X-Echo", login)
		fmt.Fprintf(body, "%s over %s [%s]", label, r.Proto, login)
	})
	return s
}

// took returns the requests since it was last called.
func (s *site) took() (seen []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	seen, s.seen = s.seen, nil
	return seen
}

// greeter serves a protocol in which the server speaks first, and then echoes lines.
func greeter(t *testing.T) (port int) {
	listener, port := world.Listen(t)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func(conn net.Conn) {
				defer conn.Close()
				fmt.Fprintln(conn, "hello")
				for lines := bufio.NewScanner(conn); lines.Scan(); {
					fmt.Fprintln(conn, "you said", lines.Text())
				}
			}(conn)
		}
	}()
	return port
}

func (u *user) secret(name string, hosts ...string) (value string) {
	u.t.Helper()
	value = "tok_" + rand.Text()
	_, err := u.PutSecret(u.t.Context(), client.SecretSpec{Name: name, Value: value, Hosts: hosts})
	must(u.t, err)
	return value
}

func bearerRule(secret string, hosts ...string) warren.ProxyRule {
	return warren.ProxyRule{Name: "api", MatchHosts: hosts, EnvVars: map[string]string{secret: "placeholder"}, Headers: []warren.ProxyHeader{
		{Name: "Authorization", ProxyValue: warren.ProxyValue{Type: warren.WorkspaceSecret, Value: "Bearer {" + secret + "}"}},
	}}
}

func (u *user) rewire(sb warren.Sandbox, config warren.ProxyConfig) {
	u.t.Helper()
	_, err := u.UpdateSandbox(u.t.Context(), sb.ID, client.SandboxUpdate{ProxyConfig: &config})
	must(u.t, err)
}

// curl returns what curl prints, whether or not it succeeds.
func (u *user) curl(sb warren.Sandbox, args string) string {
	u.t.Helper()
	return u.sh(sb, "curl -sS -m 100 "+args+" 2>&1; true")
}

// awaitEvent returns one of a sandbox's events whose fields, printed, hold every part.
func (u *user) awaitEvent(sb warren.Sandbox, kind string, parts ...string) (found warren.Event) {
	u.t.Helper()
	testenv.Eventually(u.t, fmt.Sprint("there is an event ", kind, " with ", parts), func() bool {
		events, _, err := u.Events(u.t.Context(), client.EventQuery{Sandbox: sb.ID, Type: kind, Limit: 1000})
		must(u.t, err)
		return slices.ContainsFunc(events, func(e warren.Event) bool {
			found = e
			return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(fmt.Sprintf("%+v", e), part) })
		})
	})
	return found
}

// holders returns the files under dir that have any of the texts. It reads a file with several names once, and no holes.
func holders(t *testing.T, dir string, skip func(name string) bool, texts ...string) (paths []string) {
	t.Helper()
	read, buffer := map[uint64]bool{}, make([]byte, 4<<20)
	must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() || skip(entry.Name()) {
			return nil
		}
		f, err := os.Open(path)
		if err != nil {
			return nil
		}
		defer f.Close()
		var info unix.Stat_t
		if err := unix.Fstat(int(f.Fd()), &info); err != nil || read[info.Ino] {
			return err
		}
		read[info.Ino] = true
		for offset := int64(0); ; offset += int64(len(buffer) - 4096) {
			if offset, err = f.Seek(offset, unix.SEEK_DATA); err != nil {
				return nil
			}
			n, _ := f.ReadAt(buffer, offset)
			if slices.ContainsFunc(texts, func(text string) bool { return bytes.Contains(buffer[:n], []byte(text)) }) {
				paths = append(paths, path)
				return nil
			}
		}
	}))
	return paths
}

// nowhere checks that no secret is in a sandbox's memory or disk, the node's files and log, or what the API says.
func (u *user) nowhere(sb warren.Sandbox, secrets ...string) {
	t := u.t
	t.Helper()
	// This shows that the search would find one that had been in the guest.
	canary := "canary_" + rand.Text()
	u.sh(sb, "echo "+canary+" | tee /dev/shm/canary >/canary")
	must(t, u.PauseSandbox(t.Context(), sb.ID))
	// These were made before the secrets were.
	older := func(name string) bool {
		return strings.HasPrefix(name, "root") || strings.HasPrefix(name, "kernel") || strings.HasPrefix(name, "tools")
	}
	var found []string
	for _, path := range holders(t, filepath.Join(u.node.FilesDir(), "sandboxes", sb.ID, "saved"), older, canary) {
		found = append(found, strings.Replace(filepath.Base(path), "diff", "memory", 1))
	}
	slices.Sort(found)
	testenv.Equal(t, "where the canary is", found, []string{"disk", "memory"})
	testenv.Equal(t, "files with a secret", holders(t, u.node.Dir, older, secrets...), nil)
	for _, path := range []string{
		prefix + "/boxes", prefix + "/boxes/" + sb.ID, prefix + "/boxes/" + sb.ID + "/console", prefix + "/snapshots",
		"/v1/secrets", "/v1/approvals", "/v1/events?page_size=1000", "/metrics",
	} {
		body := u.expect("GET", path, "", 200).body
		if slices.ContainsFunc(secrets, func(secret string) bool { return strings.Contains(body, secret) }) {
			t.Errorf("%s gives a secret away", path)
		}
	}
}
