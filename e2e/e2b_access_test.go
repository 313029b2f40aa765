package e2e

import (
	"net/http"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

type e2bSandbox struct {
	Address string `json:"sandboxID"`
	Access  string `json:"envdAccessToken"`
	Traffic string `json:"trafficAccessToken"`
}

func (u *user) createE2B(body string) e2bSandbox {
	u.t.Helper()
	return decode[e2bSandbox](u.t, u.expect("POST", "/e2b/sandboxes", body, http.StatusCreated).body)
}

// inside makes a request of a port of the sandbox, with the tokens that it has.
func (u *user) inside(sb e2bSandbox, port, route string) response {
	u.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	return u.call(method, "/e2b"+path, "{}", "Content-Type", "application/json",
		"E2b-Sandbox-Id", sb.Address, "E2b-Sandbox-Port", port, "X-Access-Token", sb.Access, "E2b-Traffic-Access-Token", sb.Traffic)
}

// closedPort is the answer of a port that was reached, and has no server.
const closedPort = "port is not open"

func TestAMemberReachesNothingOfAnothersThroughE2B(t *testing.T) {
	t.Parallel()
	owner, stranger := newUser(t, commonNode(t)), newUser(t, commonNode(t))
	sb := owner.createE2B(`{"timeout": 1800, "metadata": {"mark": "hush"}, "network": {"allowPublicTraffic": false}}`)
	own := stranger.createE2B(`{"timeout": 1800}`)
	native, err := owner.Sandboxes(t.Context(), client.Filter{})
	must(t, err)
	testenv.Equal(t, "its labels in our own protocol", native[0].Labels, map[string]string{"mark": "hush"})
	owner.expect("POST", "/e2b/secrets", `{"name": "hush", "value": "tok_0123456789"}`, http.StatusCreated)
	owner.expect("POST", "/e2b/sandboxes/"+sb.Address+"/snapshots", `{"name": "hush", "memory": false}`, http.StatusCreated)
	snapshot, err := owner.Snapshot(t.Context(), "hush")
	must(t, err)
	type volume struct{ VolumeID, Token string }
	hidden := decode[volume](t, owner.expect("POST", "/e2b/volumes", `{"name": "hush"}`, http.StatusCreated).body)
	ownVolume := decode[volume](t, stranger.expect("POST", "/e2b/volumes", `{"name": "own"}`, http.StatusCreated).body)
	build := decode[struct{ BuildID string }](t, owner.expect("POST", "/e2b/v3/templates", `{"name": "hush-build"}`, http.StatusAccepted).body)
	hash := strings.Repeat("a", 64)
	names := strings.NewReplacer("VOLUME", hidden.VolumeID, "BUILD", build.BuildID, "HASH", hash)

	// Each is a method, a path and perhaps a body.
	refused := func(routes string, statuses ...int) {
		t.Helper()
		for line := range strings.Lines(strings.TrimSpace(names.Replace(routes))) {
			parts := append(strings.SplitN(strings.TrimSpace(line), " ", 3), "")
			got := stranger.call(parts[0], "/e2b"+parts[1], parts[2], "Authorization", "Bearer "+ownVolume.Token)
			if got.status != statuses[0] && got.status != statuses[len(statuses)-1] {
				t.Errorf("%s: got %d %s, want %v", strings.TrimSpace(line), got.status, got.body, statuses)
			}
		}
	}
	for _, ref := range []string{sb.Address, native[0].ID, native[0].Name} {
		refused(strings.ReplaceAll(`
			GET /sandboxes/REF
			DELETE /sandboxes/REF
			POST /sandboxes/REF/connect {}
			POST /v2/sandboxes/REF/connect {}
			POST /sandboxes/REF/timeout {"timeout": 0}
			POST /sandboxes/REF/pause {}
			PUT /sandboxes/REF/paused-retention {"pausedRetentionSeconds": 1}
			POST /sandboxes/REF/fork {}
			GET /sandboxes/REF/metrics
			PUT /sandboxes/REF/network {}
			POST /sandboxes/REF/snapshots {}`, "REF", ref), http.StatusNotFound)
	}
	for _, ref := range []string{"hush", snapshot.ID} {
		refused(strings.ReplaceAll(`
			POST /sandboxes {"templateID": "REF"}
			GET /v2/templates/REF
			GET /templates/aliases/REF
			GET /templates/REF/tags
			GET /templates/REF/builds
			DELETE /templates/REF
			POST /templates/tags {"target": "REF", "tags": ["mine"]}
			DELETE /templates/tags {"name": "REF", "tags": ["default"]}`, "REF", ref), http.StatusNotFound)
	}
	refused(`
		GET /templates/hush-build/files/HASH
		POST /v2/templates/hush-build/builds/BUILD {"fromTemplate": "base"}
		GET /templates/hush-build/builds/BUILD/status
		GET /secrets/sec_hush
		POST /secrets/sec_hush {"value": "tok_9876543210"}
		DELETE /secrets/sec_hush
		GET /volumes/VOLUME
		DELETE /volumes/VOLUME`, http.StatusNotFound)
	refused(`
		POST /sandboxes {"volumeMounts": [{"name": "VOLUME", "path": "/data"}]}
		POST /sandboxes {"network": {"rules": {"a.test": [{"transform": {"headers": {"A": "${e2b.secrets.hush}"}}}]}}}`,
		http.StatusNotFound, http.StatusBadRequest)
	refused(`
		PUT /uploads/BUILD/HASH?token=`+ownVolume.Token+`
		GET /volumecontent/VOLUME/file?path=/a
		PUT /volumecontent/VOLUME/file?path=/a
		GET /volumecontent/VOLUME/dir?path=/
		POST /volumecontent/VOLUME/dir?path=/a
		GET /volumecontent/VOLUME/path?path=/
		PATCH /volumecontent/VOLUME/path?path=/ {}
		DELETE /volumecontent/VOLUME/path?path=/a
		GET /files?path=/etc/passwd&signature=v1_guess`, http.StatusUnauthorized)
	for _, list := range []string{"/v2/sandboxes", "/snapshots", "/snapshots?sandboxID=" + sb.Address, "/v2/templates", "/secrets", "/volumes"} {
		if body := stranger.expect("GET", "/e2b"+list, "", http.StatusOK).body; strings.Contains(body, "hush") {
			t.Errorf("%s has another's: %s", list, body)
		}
	}

	// Even with the address, and with good tokens of another sandbox.
	borrowed := e2bSandbox{sb.Address, own.Access, own.Traffic}
	for _, route := range []string{
		"GET /health", "GET /files?path=/etc/passwd", "POST /files?path=a", "POST /process.Process/Start", "POST /process.Process/List",
		"POST /filesystem.Filesystem/ListDir",
	} {
		testenv.Equal(t, route, stranger.inside(borrowed, "49983", route).status, http.StatusUnauthorized)
	}
	testenv.Equal(t, "code", stranger.inside(borrowed, "49999", "POST /execute").status, http.StatusUnauthorized)
	testenv.Equal(t, "contexts", stranger.inside(borrowed, "49999", "GET /contexts").status, http.StatusForbidden)
	testenv.Equal(t, "a port", stranger.inside(borrowed, "80", "GET /").status, http.StatusForbidden)
	testenv.Equal(t, "the owner's own request", owner.inside(sb, "49983", "POST /process.Process/List").status, http.StatusOK)

	// An admin sees every sandbox's id, which must not open a public port.
	admin := user{t: t, node: owner.node, key: owner.node.AdminKey}
	admin.expect("GET", "/e2b/sandboxes/"+native[0].ID, "", http.StatusNotFound)
	for _, list := range []string{prefix + "/boxes?all_users=true", "/v1/events?page_size=1000", "/e2b/v2/sandboxes", "/metrics"} {
		if strings.Contains(admin.call("GET", list, "").body+owner.node.Log(), own.Address[32:]) {
			t.Errorf("%s or the log gives an address away", list)
		}
	}
	public := e2bSandbox{Address: own.Address}
	contains(t, owner.inside(public, "80", "GET /").body, closedPort)
	testenv.Equal(t, "a command by a public address", owner.inside(public, "49983", "POST /process.Process/List").status, http.StatusUnauthorized)
	contains(t, owner.inside(e2bSandbox{Address: own.Address[:32] + strings.Repeat("a", 24)}, "80", "GET /").body, "was not found")

	stranger.expect("DELETE", prefix+"/boxes/"+own.Address+"/service-urls", "", http.StatusNoContent)
	testenv.Equal(t, "a public port after a revocation", owner.inside(public, "80", "GET /").status, http.StatusForbidden)
	testenv.Equal(t, "a revoked token", stranger.inside(own, "49983", "GET /health").status, http.StatusUnauthorized)
}

func TestLongAnOperatorCanRequireTokensForE2BsPorts(t *testing.T) {
	t.Parallel()
	n := ownNode(t, t.TempDir(), "--private-ports")
	must(t, n.AwaitReady(t.Context()))
	u := newUser(t, n)
	u.expect("POST", "/e2b/sandboxes", `{"network": {"allowPublicTraffic": true}}`, http.StatusForbidden, "--private-ports")
	sb := u.createE2B(`{}`)
	testenv.Equal(t, "with no token", u.inside(e2bSandbox{Address: sb.Address}, "80", "GET /").status, http.StatusForbidden)
	contains(t, u.inside(e2bSandbox{Address: sb.Address, Traffic: sb.Traffic}, "80", "GET /").body, closedPort)
}

func TestE2BsRoutesRefuseWhatTheyDoNotServe(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	for body, name := range map[string]string{
		`{"network": {"futureField": true}}`:           "futureField",
		`{"network": {"egressProxy": {"address": 1}}}`: "egressProxy",
		`{"network": {"dnsServers": ["192.0.2.1"]}}`:   "dnsServers",
		`{"iam": {"tokens": {"a": {}}}}`:               "iam",
		`{"timeout": -1}`:                              "timeout",
	} {
		u.expect("POST", "/e2b/sandboxes", body, http.StatusBadRequest, `"code":400`, name)
	}
	u.expect("GET", "/e2b/v2/sandboxes?futureFilter=1", "", http.StatusBadRequest, "futureFilter")
	u.expect("DELETE", "/e2b/templates/app?tag=v1", "", http.StatusBadRequest, "tag")
	u.expect("GET", "/e2b/teams", "", http.StatusNotImplemented, `"code":501`, "/e2b/teams")
	testenv.Equal(t, "an older SDK's key", u.call("GET", "/e2b/v2/sandboxes", "", "X-Api-Key", warren.KeyForE2B(u.key)).body, "[]\n")
}
