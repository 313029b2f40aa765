package e2b

import (
	"encoding/json"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/e2b/internal/envd"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func requestFor(host, path, query, sandbox, port string) *http.Request {
	return &http.Request{Host: host, URL: &url.URL{Path: path, RawQuery: query}, Header: http.Header{sandboxHeader: {sandbox}, portHeader: {port}}}
}

func TestARequestIsE2BsOnlyByItsHostOrPrefix(t *testing.T) {
	for _, c := range []struct {
		host, path, sandbox string
		ours                bool
		want                destination
	}{
		{"node.test", "/v2/sandboxes/boxes", "", false, destination{}},
		{"node.test", "/e2bx", "abc", false, destination{}},
		{"node.test", "/e2b/sandboxes", "", true, destination{prefix: Prefix}},
		{"node.test", "/e2b/files", "abc", true, destination{inside: true, sandbox: "abc", port: daemonPort, prefix: Prefix}},
		{"API.x.test:443", "/sandboxes", "", true, destination{}},
		{"api.x.test", "/v2/sandboxes/boxes", "", false, destination{}},
		{"80-abc.x.test", "/e2b/a", "other", true, destination{inside: true, sandbox: "abc", port: 80, ownHost: true}},
		{"80-abc.x.test.evil.test", "/", "", false, destination{}},
	} {
		got, ours := newHosts("x.test").destinationOf(requestFor(c.host, c.path, "", c.sandbox, ""), "api.x.test")
		testenv.Equal(t, c.host+c.path, []any{got, ours}, []any{c.want, c.ours})
	}
}

// A page of one sandbox's port must reach nothing else by its own origin.
func FuzzAPortsHostLeadsOnlyToThatPort(f *testing.F) {
	f.Add("/e2b/sandboxes", "", "other", "49983")
	f.Add("/files", "signature=x", "", "99999")
	f.Fuzz(func(t *testing.T, path, query, sandbox, port string) {
		got, _ := newHosts("x.test").destinationOf(requestFor("80-abc.x.test", path, query, sandbox, port), "")
		testenv.Equal(t, "the destination", got, destination{inside: true, sandbox: "abc", port: 80, ownHost: true})
	})
}

func FuzzADestinationsPrefixIsPartOfItsPath(f *testing.F) {
	f.Add("sandbox.x.test", "/e2b", "signature=", "abc", "0")
	f.Add("65536-a.x.test.:1", "", "%", "", "")
	f.Fuzz(func(t *testing.T, host, path, query, sandbox, port string) {
		got, _ := newHosts("x.test").destinationOf(requestFor(host, path, query, sandbox, port), "api.x.test")
		if !strings.HasPrefix(path, got.prefix) {
			t.Errorf("%q has no prefix %q", path, got.prefix)
		}
	})
}

func FuzzASignatureIsGoodForOneRequest(f *testing.F) {
	f.Add("/a", "user", "path=/a&username=user", false)
	f.Add("/a:write:root", "", "path=/a&username=root:read:", true)
	f.Fuzz(func(t *testing.T, path, user, query string, write bool) {
		given := signedURL{path: path, operation: "read", user: user}
		values, _ := url.ParseQuery(query)
		values.Set("signature", given.sign("token"))
		used := parseSignedURL(map[bool]string{false: http.MethodGet, true: http.MethodPost}[write], values)
		if given.check(time.Time{}) != nil || used.check(time.Time{}) != nil || !used.isSignedWith("token") {
			return
		}
		used.signature = ""
		testenv.Equal(t, "what was let in", used, given)
	})
}

func FuzzMetadataSurvivesTheSDKsEscaping(f *testing.F) {
	f.Add("a b&c", "50%+=é")
	f.Fuzz(func(t *testing.T, key, value string) {
		metadata := url.Values{url.PathEscape(key): {url.PathEscape(value)}}.Encode()
		got, err := parseFilter(url.Values{"metadata": {metadata}})
		testenv.Must(t, err)
		testenv.Equal(t, "the metadata", got.metadata, map[string]string{key: value})
	})
}

func FuzzAPageTokenIsRefusedOrKeepsItsPlace(f *testing.F) {
	f.Add(position{time.Unix(1, 2), "a b"}.token())
	f.Add("?")
	f.Fuzz(func(t *testing.T, token string) {
		at, err := parseToken(token)
		if err != nil {
			testenv.Fails(t, err, warren.ErrInvalid, "nextToken")
			return
		}
		again, err := parseToken(at.token())
		testenv.Must(t, err)
		testenv.Equal(t, "the order", again.compare(at), 0)
	})
}

func FuzzAProcessIsRefusedOrHasOneThingToRun(f *testing.F) {
	f.Add(`{"process": {"cmd": "/bin/bash", "args": ["-l", "-c", "true"], "envs": {"A": "1"}}, "stdin": false}`)
	f.Add(`{"process": {"cmd": "/bin/bash", "args": ["-i", "-l"]}, "pty": {"size": {"cols": 99999, "rows": 1}}}`)
	f.Fuzz(func(t *testing.T, body string) {
		var req envd.Start
		if protojson.Unmarshal([]byte(body), &req) != nil {
			return
		}
		e, err := execOf(&req, warren.RunConfig{})
		if err == nil && (e.Command != "" && e.Argv != nil || e.Command == "" && e.Argv == nil && !e.PTY || len(e.Note) > wire.MaxNote) {
			t.Errorf("it would run %+v", e)
		}
	})
}

func FuzzABuildIsRefusedOrHasANameAndOneBase(f *testing.F) {
	f.Add(`{"name": "App:v1", "tags": ["latest"], "minFreeDiskMb": 1}`, `{"fromImage": "a", "steps": [{"type": "run", "args": ["x"]}]}`)
	f.Fuzz(func(t *testing.T, opening, order string) {
		var build buildRequest
		var recipe recipeRequest
		if json.Unmarshal([]byte(opening), &build) != nil || json.Unmarshal([]byte(order), &recipe) != nil {
			return
		}
		if n, err := build.describe(); err == nil && (n.Name == "" || len(n.Tags) == 0 || n.FreeBytes < 0 || n.MemBytes < 0) {
			t.Errorf("%+v was accepted", n)
		}
		if o, err := recipe.describe(); err == nil && (o.Image != "" && recipe.FromTemplate != "" || len(o.Instructions) != len(recipe.Steps)) {
			t.Errorf("%+v was accepted", o)
		}
	})
}

func FuzzAVolumesRequestIsRefusedOrWithinBounds(f *testing.F) {
	f.Add("path=/a&mode=493&uid=0&force=true&depth=2")
	f.Add("path=%00&mode=-1")
	f.Fuzz(func(t *testing.T, query string) {
		req, err := parseContentRequest(requestFor("", "", query, "", ""), []string{"uid", "gid", "mode", "force", "depth"})
		if err == nil && (strings.ContainsRune(req.Path, 0) || valueOr(req.Mode, 0) > 0o7777 || req.depth < 1 || req.depth > maxVolumeDepth) {
			t.Errorf("%+v was accepted", req)
		}
	})
}
