package e2e

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/nodeproc"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
	"github.com/warren-sandbox/warren/internal/testnet"
)

const prefix = "/api/v2/sandboxes"

var (
	must     = testenv.Must
	contains = testenv.Contains
	fails    = testenv.Fails
	// small keeps the nodes that tests start for themselves quick.
	small = []string{"--default-memory", "256MiB", "--default-disk", "256MiB"}
	// common serves every test that needs no node of its own. It has the default settings, except that its
	// many users share the default snapshot's template, which saves a boot for each.
	// A test that restarts it, or counts what it holds, must not be parallel.
	common         *nodeproc.Node
	startingCommon sync.Mutex
)

func TestMain(m *testing.M) {
	leave := func() {}
	if os.Geteuid() == 0 && os.Getenv("WARREN_TEST_ASSETS") != "" {
		var err error
		if leave, err = enterWorld(); err != nil {
			fmt.Println("make the tests' own network:", err)
			os.Exit(1)
		}
	}
	code := m.Run()
	leave()
	if common != nil {
		if err := errors.Join(common.Close(), os.RemoveAll(common.Dir)); err != nil {
			fmt.Println(err)
			code = 1
		}
	}
	os.Exit(code)
}

func describeNode(t *testing.T, dir string, args ...string) *nodeproc.Node {
	t.Helper()
	if device := testenv.RootDevice(); device != "auto" {
		args = append([]string{"--root-device", device}, args...)
	}
	return &nodeproc.Node{Bin: testenv.Bin(t), AssetsDir: testenv.Assets(t), Dir: dir, Args: append([]string{
		"--vmm", testenv.VMM(), "--boot-timeout", "5m", "--egress-ca", worldCA, "--egress-allow-private", testnet.OpenedIP,
		"--egress-allow-private", testimage.RegistryIP,
	}, args...)}
}

func commonNode(t *testing.T) *nodeproc.Node {
	t.Helper()
	startingCommon.Lock()
	defer startingCommon.Unlock()
	if common == nil {
		n := describeNode(t, "")
		if hasFlag(t, n, "--share-default-snapshot") {
			n.Args = append(n.Args, "--share-default-snapshot")
		}
		var err error
		n.Dir, err = os.MkdirTemp("", "warren-e2e-")
		must(t, err)
		common = n
		must(t, n.Start(t.Context()))
	}
	must(t, common.AwaitReady(t.Context()))
	return common
}

// hasFlag lets the tests run against an earlier release too.
func hasFlag(t *testing.T, n *nodeproc.Node, flag string) bool {
	t.Helper()
	help, err := exec.Command(filepath.Join(n.Bin, "warren"), "serve", "--help").Output()
	must(t, err)
	return strings.Contains(string(help), flag)
}

// ownNode starts a node that may not be ready yet.
func ownNode(t *testing.T, dir string, args ...string) *nodeproc.Node {
	t.Helper()
	n := describeNode(t, dir, append(small[:len(small):len(small)], args...)...)
	t.Cleanup(func() {
		must(t, n.Close())
		if t.Failed() {
			t.Log(n.Log())
		}
		testenv.Equal(t, "hypervisors left", hypervisors(n), nil)
	})
	must(t, n.Start(t.Context()))
	return n
}

// user is a member with a key of its own, whose sandboxes go when the test ends.
type user struct {
	*client.Client
	t         *testing.T
	node      *nodeproc.Node
	name, key string
}

func newUser(t *testing.T, n *nodeproc.Node) *user {
	t.Helper()
	key, err := n.Admin.CreateKey(t.Context(), client.KeySpec{User: "user-" + rand.Text()[:8]})
	must(t, err)
	u := &user{t: t, node: n, name: key.User, key: key.Secret}
	u.Client, err = client.New(client.Config{Endpoint: n.Endpoint, APIKey: u.key})
	must(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			// These say why a machine ended, even if its sandbox is gone.
			stops, _, _ := u.Events(context.Background(), client.EventQuery{Type: "sandbox.stopped"})
			for _, e := range stops {
				t.Logf("%s stopped at %s: %s", e.SandboxName, e.Time.Format(time.TimeOnly), e.Message)
			}
		}
		sandboxes, _ := u.Sandboxes(context.Background(), client.Filter{})
		for _, sb := range sandboxes {
			_ = u.DeleteSandbox(context.Background(), sb.ID)
		}
	})
	return u
}

// in returns the same user, for a subtest.
func (u user) in(t *testing.T) *user {
	u.t = t
	return &u
}

func (u *user) create(spec client.SandboxSpec) warren.Sandbox {
	u.t.Helper()
	sb, err := u.CreateSandbox(u.t.Context(), spec)
	must(u.t, err)
	return sb
}

// sh returns the output of a command that must succeed.
func (u *user) sh(sb warren.Sandbox, line string) string {
	u.t.Helper()
	result, err := u.Run(u.t.Context(), sb.ID, client.Command{Line: line})
	if err != nil || result.ExitCode != 0 {
		u.t.Fatalf("%.200s: %v, %+v", line, err, result)
	}
	return strings.TrimSpace(result.Stdout)
}

func (u *user) status(sb warren.Sandbox) warren.SandboxStatus {
	u.t.Helper()
	now, err := u.Sandbox(u.t.Context(), sb.ID)
	if !errors.Is(err, warren.ErrNotFound) {
		must(u.t, err)
	}
	return now.Status
}

func (u *user) snapshot(spec client.SnapshotSpec) (warren.Snapshot, error) {
	u.t.Helper()
	s, err := u.CreateSnapshot(u.t.Context(), spec)
	must(u.t, err)
	return u.WaitSnapshot(u.t.Context(), s.ID, nil)
}

type response struct {
	status int
	header http.Header
	body   string
}

// call makes a raw request. headers are names and values in turn.
func (u *user) call(method, path, body string, headers ...string) response {
	u.t.Helper()
	req, err := http.NewRequestWithContext(u.t.Context(), method, u.node.Endpoint+path, strings.NewReader(body))
	must(u.t, err)
	req.Header.Set("X-Api-Key", u.key)
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := http.DefaultClient.Do(req)
	must(u.t, err)
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	must(u.t, err)
	return response{resp.StatusCode, resp.Header, string(data)}
}

// expect is call for a reply with that status that says every part.
func (u *user) expect(method, path, body string, status int, parts ...string) response {
	u.t.Helper()
	r := u.call(method, path, body)
	if r.status != status {
		u.t.Errorf("%s %s %.200s: got %d %.500s, want %d", method, path, body, r.status, r.body, status)
	}
	contains(u.t, r.body, parts...)
	return r
}

func decode[T any](t *testing.T, text string) (v T) {
	t.Helper()
	must(t, json.Unmarshal([]byte(text), &v))
	return v
}

// hypervisors returns the /proc directories of the processes that are jailed under a node's directory.
func hypervisors(n *nodeproc.Node) (found []string) {
	roots, _ := filepath.Glob("/proc/[0-9]*/root")
	for _, path := range roots {
		if root, _ := os.Readlink(path); strings.HasPrefix(root, n.DataDir()) {
			found = append(found, filepath.Dir(path))
		}
	}
	return found
}

// belongings lists the processes, network namespaces, cgroups and files that a node holds.
func belongings(n *nodeproc.Node) []string {
	held := hypervisors(n)
	descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", n.PID()))
	for _, path := range descriptors {
		target, _ := os.Readlink(path)
		info, err := os.Stat(path)
		holdsSpace := err == nil && info.Size() > 0 && strings.HasSuffix(target, "(deleted)")
		if holdsSpace || strings.HasPrefix(target, "net:") || strings.Contains(target, "pidfd") && !isDiskGuard(path) {
			held = append(held, target)
		}
	}
	held = append(held, cgroups(n)...)
	for _, pattern := range []string{"sandboxes/*", "sandboxes/*/saved", "snapshots/*", "stage/*", "templates/*", "images/*/*"} {
		files, _ := filepath.Glob(filepath.Join(n.FilesDir(), pattern))
		held = append(held, slices.DeleteFunc(files, isBlankTemplate)...)
	}
	return held
}

// isBlankTemplate reports whether a path is that of a template which belongs to no snapshot, and so stays in the cache.
func isBlankTemplate(path string) bool {
	manifest, _ := os.ReadFile(filepath.Join(path, "template.json"))
	return strings.Contains(string(manifest), `"snapshot_id":""`)
}

// isDiskGuard reports whether a pidfd, named by its path in /proc, is that of the one helper process that every node has.
func isDiskGuard(pidfd string) bool {
	info, _ := os.ReadFile(strings.Replace(pidfd, "/fd/", "/fdinfo/", 1))
	_, pid, _ := strings.Cut(string(info), "Pid:\t")
	pid, _, _ = strings.Cut(pid, "\n")
	command, _ := os.ReadFile("/proc/" + pid + "/cmdline")
	return strings.HasPrefix(string(command), "warren-disk-guard")
}

// leavesNothing runs a subtest, after which the node must hold nothing new.
func leavesNothing(t *testing.T, n *nodeproc.Node, name string, test func(t *testing.T)) {
	t.Run(name, func(t *testing.T) {
		before := belongings(n)
		test(t)
		var left []string
		defer func() {
			if len(left) > 0 {
				t.Log("left:", left)
			}
		}()
		testenv.Eventually(t, "nothing is left", func() bool {
			left = slices.DeleteFunc(belongings(n), func(s string) bool { return slices.Contains(before, s) })
			return len(left) == 0
		})
	})
}

// cgroups lists those of a node's machines.
func cgroups(n *nodeproc.Node) (found []string) {
	scope := sha256.Sum256([]byte(n.DataDir()))
	_ = filepath.WalkDir("/sys/fs/cgroup", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && filepath.Base(filepath.Dir(path)) == fmt.Sprintf("warren-%x", scope[:6]) {
			found = append(found, path)
		}
		return nil
	})
	return found
}
