package e2e

import (
	"archive/zip"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cgi"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/golang-jwt/jwt/v5"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

// guarded serves a host that demands one of the user's secrets as its password. It returns that in both its forms.
func (u *user) guarded(secret string, next http.Handler) (host string, forms []string) {
	host = newHostName("private")
	token := u.secret(secret, host)
	world.Host(host, func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != token {
			w.Header().Set("WWW-Authenticate", "Basic")
			http.Error(w, "who are you?", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
	return host, []string{token, base64.StdEncoding.EncodeToString([]byte("x-access-token:" + token))}
}

func loginRule(secret, host string) warren.ProxyRule {
	return warren.ProxyRule{Name: "login", MatchHosts: []string{host}, BasicAuth: &warren.BasicAuth{
		Username: "x-access-token", Password: warren.ProxyValue{Type: warren.WorkspaceSecret, Value: "{" + secret + "}"},
	}}
}

// packageIndex offers the wheels in a directory to pip.
func packageIndex(dir string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		name := path.Base(r.URL.Path)
		if strings.HasSuffix(name, ".whl") {
			http.ServeFile(w, r, filepath.Join(dir, name))
			return
		}
		w.Header().Set("Content-Type", "text/html")
		wheels, _ := filepath.Glob(filepath.Join(dir, strings.ReplaceAll(name, "-", "_")+"-*.whl"))
		for _, wheel := range wheels {
			fmt.Fprintf(w, `<a href="/files/%s">%[1]s</a>`, filepath.Base(wheel))
		}
	}
}

// tinyIndex has one package, tiny, which prints "installed".
func tinyIndex(t *testing.T) http.HandlerFunc {
	dir := t.TempDir()
	f, err := os.Create(filepath.Join(dir, "tiny-1.0-py3-none-any.whl"))
	must(t, err)
	defer f.Close()
	wheel := zip.NewWriter(f)
	for name, text := range map[string]string{
		"tiny.py": `print("installed")`, "tiny-1.0.dist-info/RECORD": "",
		"tiny-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n",
		"tiny-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
	} {
		w, err := wheel.Create(name)
		must(t, err)
		_, _ = io.WriteString(w, text)
	}
	must(t, wheel.Close())
	return packageIndex(dir)
}

// googleCloud serves a token server, and an API that takes only its token. It returns that, and part of the key.
func (u *user) googleCloud() (host string, secrets []string) {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	must(u.t, err)
	tokens, host, token := newHostName("tokens"), newHostName("storage")+".googleapis.com", "ya29."+rand.Text()
	world.Host(tokens, func(w http.ResponseWriter, r *http.Request) {
		if _, err := jwt.Parse(r.FormValue("assertion"), func(*jwt.Token) (any, error) { return &key.PublicKey, nil }, jwt.WithAudience("https://"+tokens)); err == nil {
			fmt.Fprintf(w, `{"access_token": %q, "expires_in": 3600}`, token)
		}
	})
	world.Host(host, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer "+token {
			fmt.Fprint(w, "the bucket")
		}
	})
	private := string(pem.EncodeToMemory(&pem.Block{Type: "RSA PRIVATE KEY", Bytes: x509.MarshalPKCS1PrivateKey(key)}))
	account, _ := json.Marshal(map[string]string{"type": "service_account", "client_email": "robot@example.test", "token_uri": "https://" + tokens, "private_key": private})
	_, err = u.PutSecret(u.t.Context(), client.SecretSpec{Name: "GCP_KEY", Value: string(account), Hosts: []string{"*.googleapis.com"}})
	must(u.t, err)
	return host, []string{token, strings.Split(private, "\n")[10]}
}

// useThroughSDK runs some of the SDK's tests, and then looks for the secrets in what they leave.
func (u *user) useThroughSDK(tests string, servers map[string]string, secrets []string) {
	described, _ := json.Marshal(servers)
	contains(u.t, runSDKAs(u, []string{"TEST_SERVERS=" + string(described)}, python(u.t), "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", "-k", tests, "sdk/test_network.py"), " passed")
	left, err := u.Sandboxes(u.t.Context(), client.Filter{})
	must(u.t, err)
	u.nowhere(left[0], secrets...)
}

func TestCoreTheSDKUsesCredentialsThatItsSandboxLacks(t *testing.T) {
	t.Parallel()
	u, repositories := newUser(t, commonNode(t)), t.TempDir()
	git := func(args ...string) string {
		output, err := exec.Command("git", append([]string{"--git-dir", repositories + "/team/app.git"}, args...)...).CombinedOutput()
		must(t, err)
		return string(output)
	}
	must(t, os.Mkdir(repositories+"/team", 0o755))
	git("init", "--bare")
	index, indexSecrets := u.guarded("INDEX_TOKEN", tinyIndex(t))
	gitHost, gitSecrets := u.guarded("GIT_TOKEN", &cgi.Handler{
		Path: testimage.Program(t, "git"), Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + repositories, "GIT_HTTP_EXPORT_ALL=1", "REMOTE_USER=agent"},
	})
	gcp, gcpSecrets := u.googleCloud()
	callback, called, token := newHostName("callback"), newSite("called"), "called_"+rand.Text()
	var question atomic.Value
	world.Host(callback, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		question.Store(map[string]string{"body": string(body), "signature": r.Header.Get("X-LangSmith-Signature-JWT")})
		fmt.Fprintf(w, `{"headers": {"Authorization": "Bearer %s"}}`, token)
	})
	heard := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(question.Load()) }))
	defer heard.Close()

	u.useThroughSDK("quick", map[string]string{"index": index, "git": gitHost, "gcp": gcp, "called": called.name, "callback": "https://" + callback, "heard": heard.URL},
		slices.Concat(indexSecrets, gitSecrets, gcpSecrets, []string{token}))
	testenv.Equal(t, "what was pushed", git("log", "--all", "--format=%s"), "pushed\n")
	testenv.Equal(t, "what the callback's host got", called.took(), []string{"/ Bearer " + token})
}

func TestABuildHasCredentialsAndASnapshotLendsThemToNobodyElse(t *testing.T) {
	t.Parallel()
	n := commonNode(t)
	u, other, api := newUser(t, n), newUser(t, n), newSite("api")
	c := u.cli()
	c.run(0, "the-token-of-the-build\n", "secret", "set", "TOKEN", "--host", api.name)
	contains(t, c.ok("secret", "ls"), "TOKEN", api.name)
	rules := fmt.Sprintf("  sensitive: true\n  access_control: {allow_list: [%s]}\n  rules:\n  - name: api\n    match_hosts: [%[1]s]\n    headers: [{name: Authorization, type: workspace_secret, value: '{TOKEN}'}]\n", api.name)
	c.write("blueprint.yaml", fmt.Sprintf("name: fetched\nresources: {memory: 256MiB, disk: 256MiB}\nsetup: ['curl -fsS https://%s/build >/fetched']\nproxy_config:\n%s", api.name, rules))
	c.ok("blueprint", "apply")
	defer c.ok("blueprint", "rm", "fetched")
	c.write("proxy.yaml", strings.Replace(rules, "{TOKEN}", "{TYPO}", 1))
	c.refuses(125, `proxy.yaml:6: you have no secret "TYPO"`, "run", "--proxy-config", "proxy.yaml")

	sb := u.create(client.SandboxSpec{Snapshot: "fetched", Name: "dev"})
	contains(t, u.sh(sb, "cat /fetched; curl -s https://"+api.name+"/later"), "[****", "[]")
	testenv.Equal(t, "the mark is carried", sb.RuleOfTwo.SensitiveData, true)
	c.write("proxy.yaml", rules)
	c.ok("network", "dev", "--proxy-config", "proxy.yaml")
	snapshot := decode[warren.Snapshot](t, u.expect("POST", prefix+"/boxes/dev/snapshot", `{"name":"carried","include_memory":true,"include":["proxy_config"],"shared":true}`, 201).body)
	_, err := u.WaitSnapshot(t.Context(), snapshot.ID, nil)
	must(t, err)
	other.secret("TOKEN", api.name)
	u.curl(u.create(client.SandboxSpec{Snapshot: snapshot.ID}), "https://"+api.name+"/owner")
	contains(t, other.curl(other.create(client.SandboxSpec{Snapshot: snapshot.ID}), fmt.Sprintf("https://%s/other https://%s", api.name, newHostName("unlisted"))), "rule: allow_list")
	testenv.Equal(t, "requests", api.took(), []string{"/build the-token-of-the-build", "/later", "/owner the-token-of-the-build", "/other"})
}

// networkParts returns what `make test-network` has downloaded.
func networkParts(t *testing.T) string {
	dir := os.Getenv("WARREN_TEST_NETWORK")
	if dir == "" {
		t.Skip("needs pandas, an S3 server and several runtimes; run `sudo make test-network`")
	}
	return dir
}

func TestNetworkPandasAndS3NeedNoKeyInTheSandbox(t *testing.T) {
	parts := networkParts(t)
	u, s3 := newUser(t, commonNode(t)), newHostName("s3")
	index, secrets := u.guarded("INDEX_TOKEN", packageIndex(filepath.Join(parts, "wheels")))
	key, keyID, address := u.secret("S3_KEY", s3), "AKIA"+rand.Text()[:16], freeAddress(t)
	server := exec.Command(filepath.Join(parts, "versitygw"), "--access", keyID, "--secret", key, "--region", "eu-west-1", "--port", address, "posix", t.TempDir())
	must(t, server.Start())
	t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	world.Host(s3, (&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", address }}).ServeHTTP)
	u.useThroughSDK("slow", map[string]string{"index": index, "s3": s3, "key_id": keyID}, append(secrets, key, keyID))
}

func freeAddress(t *testing.T) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, listener.Close())
	return listener.Addr().String()
}

func TestNetworkEveryRuntimeTrustsTheCAWithNoSetUp(t *testing.T) {
	parts := networkParts(t)
	u, tiny := newUser(t, commonNode(t)), tinyIndex(t)
	host, _ := u.guarded("TOKEN", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case strings.HasSuffix(r.URL.Path, "/noarch/repodata.json"):
			fmt.Fprint(w, `{"packages": {"tiny-1.0-0.tar.bz2": {"name": "tiny", "version": "1.0", "build": "trusted", "build_number": 0, "depends": []}}}`)
		case strings.HasPrefix(r.URL.Path, "/conda"):
			http.NotFound(w, r)
		case r.URL.Path == "/":
			fmt.Fprint(w, "trusted")
		default:
			tiny(w, r)
		}
	}))
	start := func(name string, files ...string) warren.Sandbox {
		var layers []v1.Layer
		for _, file := range files {
			layer, err := tarball.LayerFromFile(filepath.Join(parts, file))
			must(t, err)
			layers = append(layers, layer)
		}
		snapshot, err := u.snapshot(client.SnapshotSpec{Name: name, Image: testimage.NewRegistry(t, false).Push(t, name+":1", testimage.Image(t, v1.Config{Env: []string{"URL=https://" + host}}, layers...))})
		must(t, err)
		return u.create(client.SandboxSpec{Snapshot: snapshot.ID, ProxyConfig: &warren.ProxyConfig{Rules: []warren.ProxyRule{loginRule("TOKEN", host)}}})
	}
	sb := start("runtimes", "runtimes.tar.gz", "programs.tar.gz")
	u.sh(sb, `echo 'class F { public static void main(String[] a) throws Exception { var c = java.net.http.HttpClient.newHttpClient();
System.out.print(c.send(java.net.http.HttpRequest.newBuilder(java.net.URI.create(a[0])).build(), java.net.http.HttpResponse.BodyHandlers.ofString()).body()); } }' >F.java; javac F.java`)
	for name, line := range map[string]string{
		"Python":                 `python3 -c "import urllib.request as u; print(u.urlopen('$URL').read())"`,
		"Node":                   `node -e "fetch('$URL').then(r => r.text()).then(console.log)"`,
		"Go":                     `/opt/fetch $URL`,
		"uv":                     `/opt/uv pip install -q --target /tmp/uv --index-url $URL/simple tiny && test -e /tmp/uv/tiny.py && echo trusted`,
		"conda":                  `/opt/conda/bin/python -m conda search --override-channels -c $URL/conda tiny`,
		"Java":                   `env -u JAVA_TOOL_OPTIONS java F $URL`,
		"Java, installed later":  `rm /usr/lib/jvm/default-java/lib/security/jssecacerts && java F $URL && ln -s /etc/warren/truststore.jks /usr/lib/jvm/default-java/lib/security/jssecacerts`,
		"after a rebuilt bundle": `update-ca-certificates --fresh &>/dev/null && env -i /opt/fetch $URL`,
	} {
		t.Run(name, func(t *testing.T) { contains(t, u.in(t).sh(sb, line), "trusted") })
	}
	t.Run("in an image with no CAs and no shell", func(t *testing.T) {
		contains(t, u.in(t).sh(start("bare", "programs.tar.gz"), "/opt/fetch https://"+host), "trusted")
	})
}
