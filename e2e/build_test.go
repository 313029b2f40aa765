package e2e

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// smallBuilder is enough for BusyBox.
var smallBuilder = warren.Shape{MemBytes: 512 << 20, FSCapacityBytes: 1 << 30}

// build returns the snapshot of a Dockerfile, and the build's log.
func (u *user) build(ctx context.Context, spec warren.BuildSpec, files fstest.MapFS) (warren.Snapshot, string, error) {
	var log strings.Builder
	spec.Builder = smallBuilder
	s, err := u.Build(ctx, spec, client.BuildOptions{Files: files, Log: &log})
	u.t.Log(log.String())
	return s, log.String(), err
}

func dockerfile(lines ...string) fstest.MapFS {
	return fstest.MapFS{"Dockerfile": {Data: []byte(strings.Join(lines, "\n")), Mode: 0o644}}
}

func TestADockerfileBuildsAndItsRepeatRunsNothing(t *testing.T) {
	t.Parallel()
	u, registry := newUser(t, commonNode(t)), newPublicRegistry(t)
	c := u.cli()
	c.env = append(c.env, "TOKEN=hunter2-or-3")
	c.write("docker/app.Dockerfile", strings.ReplaceAll(`FROM `+registry.publish(t, "base:1", busyBoxImage(t, v1.Config{}))+` AS first
ARG GREETING
RUN --mount=type=secret,id=token --mount=type=secret,id=token,env=TOKEN <<END
test "$(cat /run/secrets/token) $TOKEN" = "$(echo hunter)2-or-3 $TOKEN" && test -n "$TOKEN" && echo "$GREETING" >/greeting
END
FROM `+registry.name+`/base:1 AS second
COPY --from=first /greeting /
COPY . /srv
WORKDIR /srv
ENV FROM_IMAGE=yes
USER 1234
CMD ["sleep", "1000"]
FROM second
RUN exit 1
`, "\n", "\r\n"))
	c.write("app/.dockerignore", "*.env\n")
	c.write("app/main.txt", "main")
	c.write("app/private.env", "secret")
	must(t, os.Symlink("main.txt", filepath.Join(c.dir, "app/link")))
	must(t, os.Mkdir(filepath.Join(c.dir, "app/empty"), 0o755))
	args := []string{
		"build", "-f", "docker/app.Dockerfile", "--build-arg", "GREETING=a, $(b)", "--secret", "id=token,env=TOKEN", "--target", "second",
		"--builder-memory", "512MiB", "--json", "-t", "app:v1", "app",
	}

	stdout, log := c.run(0, "", args...)
	t.Log(log)
	built := decode[warren.Snapshot](t, stdout)
	testenv.Equal(t, "the snapshot", []any{built.Status, built.Tags, built.ImageConfig.Cmd}, []any{warren.SnapshotReady, []string{"v1"}, []string{"sleep", "1000"}})
	contains(t, log, "COPY . /srv")
	sb := u.create(client.SandboxSpec{Snapshot: "app:v1"})
	testenv.Equal(t, "what it holds", u.sh(sb, "cat /greeting; ls; cat link; echo; id -u; echo $FROM_IMAGE; ls /run/secrets 2>/dev/null; true"),
		"a, $(b)\nempty\nlink\nmain.txt\nmain\n1234\nyes")

	cache := filepath.Join(u.node.FilesDir(), "steps")
	search := func(text string) int {
		return len(holders(t, cache, func(name string) bool { return name == "root" }, text))
	}
	testenv.Equal(t, "caches with the argument, and with the secret", []int{search("a, $(b)"), search("hunter2-or-3")}, []int{1, 0})

	requests := registry.requests.Load()
	c.write("app/main.txt", "main")
	c.write("app/private.env", "another secret")
	stdout, log = c.run(0, "", args...)
	testenv.Equal(t, "the snapshot of a repeat", decode[warren.Snapshot](t, stdout).ID, built.ID)
	testenv.Equal(t, "its requests to the registry", registry.requests.Load(), requests)
	if strings.Contains(log, "builder") {
		t.Errorf("the repeat started a builder:\n%s", log)
	}
}

func TestBuildsKeepACacheForEachUserAndLeaveNothingElse(t *testing.T) {
	n := ownNode(t, t.TempDir(), "--share-default-snapshot")
	must(t, n.AwaitReady(t.Context()))
	u, other := newUser(t, n), newUser(t, n)
	from := "FROM " + newPublicRegistry(t).publish(t, "base:1", busyBoxImage(t, v1.Config{}))
	const draw = "RUN --mount=type=cache,target=/cache ls /cache >/seen; touch /cache/mark; cat /proc/sys/kernel/random/uuid >/drawn"
	files := func(text string, last string) fstest.MapFS {
		files := dockerfile(from, draw, "COPY file /", last)
		files["file"] = &fstest.MapFile{Data: []byte(text), Mode: 0o644}
		return files
	}
	look := func(u *user, files fstest.MapFS) []string {
		s, _, err := u.build(t.Context(), warren.BuildSpec{Name: "app"}, files)
		must(t, err)
		return strings.Fields(u.sh(u.create(client.SandboxSpec{Snapshot: s.ID}), "cat /file; echo; cat /drawn /seen"))
	}
	noSnapshot := func(t *testing.T) {
		_, err := u.Snapshot(t.Context(), "app")
		fails(t, err, warren.ErrNotFound)
	}

	leavesNothing(t, n, "a step fails", func(t *testing.T) {
		_, _, err := u.in(t).build(t.Context(), warren.BuildSpec{Name: "app"}, files("one", "RUN echo last $((6*7)) words; exit 3"))
		fails(t, err, warren.ErrBootFailed, "step [", "RUN echo last", "last 42 words", "exit code: 3")
		noSnapshot(t)
	})
	leavesNothing(t, n, "its caller leaves", func(t *testing.T) {
		ctx, leave := context.WithCancel(t.Context())
		defer leave()
		log := writerFunc(func(p []byte) {
			if strings.Contains(string(p), "sleeping 42") {
				leave()
			}
		})
		spec := warren.BuildSpec{Name: "app", Builder: smallBuilder}
		_, err := u.Build(ctx, spec, client.BuildOptions{Files: files("one", "RUN echo sleeping $((6*7)); sleep 10000"), Log: log})
		fails(t, err, context.Canceled)
		noSnapshot(t)
	})

	_, log, err := u.build(t.Context(), warren.BuildSpec{Name: "warm"}, files("one", ""))
	must(t, err)
	testenv.Equal(t, "the steps that the failed build left", strings.Count(log, "CACHED"), 2)
	// The two files have the same size and time.
	first, second := look(u, files("one", "")), look(u, files("two", ""))
	testenv.Equal(t, "a changed file, and the step before it", second, []string{"two", first[1]})
	_, err = u.Build(t.Context(), warren.BuildSpec{Name: "fresh", Builder: smallBuilder}, client.BuildOptions{Files: files("one", ""), Fresh: true})
	must(t, err)
	if again := u.sh(u.create(client.SandboxSpec{Snapshot: "fresh"}), "cat /drawn"); again == first[1] {
		t.Error("a fresh build reused a step")
	}
	_, log, err = u.build(t.Context(), warren.BuildSpec{Name: "full"}, files("one", "RUN fallocate -l 2G /large"))
	fails(t, err, warren.ErrBootFailed, "disk is too small")
	contains(t, log, "has been emptied")
	others := look(other, files("one", ""))
	if len(others) != 2 || others[1] == first[1] {
		t.Errorf("another user's build gave %q, after %q", others, first)
	}
}

type writerFunc func([]byte)

func (w writerFunc) Write(p []byte) (int, error) {
	w(p)
	return len(p), nil
}

func TestBuildsGoOutByTheirPolicyAndKeepNoTraceOfIt(t *testing.T) {
	u, registry, api, denied := newUser(t, commonNode(t)), newPublicRegistry(t), newSite("api"), newSite("denied")
	base := registry.publish(t, "base:1", debianImage(t, "programs", v1.Config{}))
	token := u.secret("TOKEN", api.name)
	config := &warren.ProxyConfig{
		Rules:         []warren.ProxyRule{bearerRule("TOKEN", api.name)},
		AccessControl: warren.AccessControl{AllowList: []string{registry.name, api.name}},
	}
	s, log, err := u.build(t.Context(), warren.BuildSpec{Name: "app", ProxyConfig: config}, dockerfile("FROM "+base,
		"RUN curl -fsS https://"+api.name+"/step >/answer && ! curl -fsS https://"+denied.name,
		// This is how update-ca-certificates replaces the bundle.
		"RUN mkdir -p /etc/ssl/certs && cd /etc/ssl/certs && echo own >new && mv new ca-certificates.crt"))
	must(t, err)
	testenv.Equal(t, "the requests", [][]string{api.took(), denied.took()}, [][]string{{"/step Bearer " + token}, nil})

	sb := u.create(client.SandboxSpec{Snapshot: s.ID})
	contains(t, u.sh(sb, "cat /answer"), "api over")
	lineOfCA := u.sh(sb, "sed -n 3p /etc/warren/ca.pem")
	disks, err := filepath.Glob(filepath.Join(u.node.FilesDir(), "sandboxes", sb.ID, "machine-*/vm/root"))
	must(t, err)
	search := func(text ...string) int {
		return len(holders(t, filepath.Dir(disks[0]), func(name string) bool { return !strings.HasPrefix(name, "root") }, text...))
	}
	testenv.Equal(t, "images with the answer, and with the CA or the secret", []int{search("api over"), search(lineOfCA, token)}, []int{1, 0})
	if strings.Contains(log, token) || len(s.RunConfig.EnvVars) > 1 {
		t.Errorf("the log has the secret, or the image has variables besides PATH: %v", s.RunConfig.EnvVars)
	}
}

func TestBuildsOfABlueprintsDockerfile(t *testing.T) {
	u, registry := newUser(t, commonNode(t)), newPublicRegistry(t)
	c := u.cli()
	c.write("app/Dockerfile", "FROM "+registry.publish(t, "base:1", busyBoxImage(t, v1.Config{}))+"\nARG WORD\nCOPY page /www/\nENV WORD=$WORD\n")
	c.write("app/page", "served")
	c.write("extra", "extra")
	c.write("blueprint.yaml", `name: web
dockerfile: {context: app, args: {WORD: built}}
resources: {memory: 256MiB}
files: [{path: /www/extra, source: extra}]
start: httpd -f -p 8000 -h /www
ready: wget -qO- 127.0.0.1:8000/page
`)
	c.ok("blueprint", "apply")
	sb := u.create(client.SandboxSpec{Snapshot: "web"})
	testenv.Equal(t, "its server", u.sh(sb, "wget -qO- 127.0.0.1:8000/page 127.0.0.1:8000/extra; echo $WORD"), "servedextrabuilt")
	requests := registry.requests.Load()
	_, log := c.run(0, "", "blueprint", "apply")
	contains(t, log, "its image is reused", "up to date")
	testenv.Equal(t, "the repeat's requests to the registry", registry.requests.Load(), requests)
}

func TestBuildsThroughThePythonSDK(t *testing.T) {
	base := newPublicRegistry(t).publish(t, "base:1", busyBoxImage(t, v1.Config{}))
	pytest(t, []string{"TEST_IMAGE=" + base}, "sdk/test_dockerfile.py")
}
