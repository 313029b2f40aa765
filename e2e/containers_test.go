package e2e

import (
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

// slowly is [user.sh] for a command that can take minutes under emulation.
func (u *user) slowly(sb warren.Sandbox, line string) string {
	u.t.Helper()
	began := time.Now()
	result, err := u.Run(u.t.Context(), sb.ID, client.Command{Line: line, Timeout: 30 * time.Minute})
	if err != nil || result.ExitCode != 0 {
		log, _ := u.Run(u.t.Context(), sb.ID, client.Command{Line: "tail -30 /var/log/dockerd.log"})
		u.t.Fatalf("%.200s: %v, %+v\n%s", line, err, result, log.Stdout)
	}
	u.t.Logf("%.60q took %s", line, time.Since(began).Round(100*time.Millisecond))
	return strings.TrimSpace(result.Stdout)
}

func TestContainersRunInADefaultSandbox(t *testing.T) {
	u, registry, api, denied := newUser(t, commonNode(t)), newPublicRegistry(t), newSite("api"), newSite("denied")
	image := registry.publish(t, "programs:1", debianImage(t, "programs", v1.Config{}))
	token := u.secret("TOKEN", api.name)
	sb := u.create(client.SandboxSpec{RunConfig: warren.RunConfig{User: "user"}, ProxyConfig: &warren.ProxyConfig{
		Rules:         []warren.ProxyRule{bearerRule("TOKEN", api.name)},
		AccessControl: warren.AccessControl{DenyList: []string{denied.name}},
	}})
	testenv.Equal(t, "daemons before the first use", u.sh(sb, "pgrep -c dockerd; true"), "0")
	testenv.Equal(t, "the storage driver", u.slowly(sb, "docker ps >/dev/null; docker info --format '{{.Driver}}'"), "overlay2")
	testenv.Equal(t, "a container's cap and process",
		u.slowly(sb, "docker run --rm --init --memory 64m "+image+" sh -c 'cat /sys/fs/cgroup/memory.max /proc/1/comm'"), "67108864\ndocker-init")

	u.slowly(sb, "cd; echo 'FROM "+image+"\nRUN curl -fsS https://"+api.name+"/build >/index.html' | docker build -t web -")
	u.slowly(sb, "docker run -d --name web --restart always -u 1234 -p 8000:8080 web httpd -f -p 8080")
	u.slowly(sb, "docker exec web sh -c 'curl -fsS https://"+api.name+"/exec && ! curl -fsS https://"+denied.name+"'")
	testenv.Equal(t, "the requests", [][]string{api.took(), denied.took()}, [][]string{{"/build Bearer " + token, "/exec Bearer " + token}, nil})
	testenv.Equal(t, "the container's changes", u.slowly(sb, "docker diff web"), "")
	contains(t, u.slowly(sb, "cat /proc/$(pgrep httpd)/cgroup"), "/workload/containers/")
	const get = "until curl -fsS 127.0.0.1:8000; do sleep 1; done"
	contains(t, u.slowly(sb, get), "api over")

	u.slowly(sb, "docker tag "+image+" web:older")
	captured := u.capture(sb, client.CaptureSpec{Name: "web", DockerImage: "web"})
	contains(t, u.sh(u.create(client.SandboxSpec{Snapshot: captured.ID}), "cat /index.html"), "api over")

	must(t, u.StopSandbox(t.Context(), sb.ID))
	contains(t, u.slowly(sb, get), "api over")

	u.sh(sb, "sudo mkdir -p /etc/docker; echo '{' | sudo tee /etc/docker/daemon.json")
	u.slowly(sb, "sudo pkill -9 -x dockerd; while pgrep -x dockerd; do sleep 1; done")
	contains(t, u.slowly(sb, "until docker ps 2>&1 | grep daemon.json; do sleep 1; done"), "daemon didn't start")

	u.sh(sb, "sudo rm /etc/docker/daemon.json")
	label := u.slowly(sb, `sudo dockerd --label by=hand &>/tmp/log &
		until pgrep -x dockerd >/dev/null; do sleep 0.1; done
		until docker info &>/dev/null; do sleep 1; kill -0 $! || exit 1; done; docker info --format '{{.Labels}}'`)
	testenv.Equal(t, "a daemon that is started by hand", label, "[by=hand]")
}

const composeFile = `services:
  db:
    image: IMAGE
    command: redis-server --protected-mode no --appendonly yes --dir /data
    volumes: [data:/data]
  web:
    image: IMAGE
    command: sh -c 'mkdir /cgi-bin; printf "#!/bin/sh\necho\nredis-cli -h db \$$(httpd -d \$$QUERY_STRING)\n" >/cgi-bin/db; chmod +x /cgi-bin/db; exec httpd -f'
    ports: ["8000:80"]
volumes:
  data:
`

func TestContainersOfAComposeApplicationGoOnInBothHalvesOfAFork(t *testing.T) {
	u := newUser(t, commonNode(t))
	image := newPublicRegistry(t).publish(t, "programs:1", debianImage(t, "programs", v1.Config{}))
	parent := u.create(client.SandboxSpec{MemBytes: 1 << 30, RunConfig: warren.RunConfig{WorkDir: "/app"}})
	must(t, u.Upload(t.Context(), parent.ID, "compose.yaml", strings.NewReader(strings.ReplaceAll(composeFile, "IMAGE", image)), client.UploadOptions{}))
	u.slowly(parent, "docker compose up -d")
	ask := func(sb warren.Sandbox, query string) string {
		return u.slowly(sb, "curl -fsS '127.0.0.1:8000/cgi-bin/db?"+query+"'")
	}
	u.slowly(parent, "until curl -fsS 127.0.0.1:8000/cgi-bin/db?ping | grep PONG; do sleep 1; done")
	ask(parent, "rpush+list+before")
	const processes = "pgrep -x redis-server"
	before := u.sh(parent, processes)

	child := u.fork(parent, 1)[0]
	ask(parent, "rpush+list+parent")
	ask(child, "rpush+list+child")
	must(t, u.PauseSandbox(t.Context(), child.ID))
	for name, sb := range map[string]warren.Sandbox{"parent": parent, "child": child} {
		testenv.Equal(t, "the list in the "+name, ask(sb, "lrange+list+0+-1"), "before\n"+name)
		testenv.Equal(t, "its database's process", u.sh(sb, processes), before)
		testenv.Equal(t, "its volume", u.slowly(sb, "cat /var/lib/docker/volumes/app_data/_data/appendonlydir/*.aof | grep -aoE 'parent|child'"), name)
	}
	testenv.Equal(t, "what runs in the child", u.slowly(child, "docker compose ps --services --status running"), "db\nweb")
}

func TestContainersRunOnAnImagesOwnDocker(t *testing.T) {
	u, outside := newUser(t, commonNode(t)), newSite("outside")
	image := testimage.NewRegistry(t, false).Push(t, "docker:1", debianImage(t, "docker", v1.Config{}))
	snapshot, err := u.snapshot(client.SnapshotSpec{Name: "docker", Image: image})
	must(t, err)
	sb := u.create(client.SandboxSpec{Snapshot: snapshot.ID})
	u.slowly(sb, `dockerd &>/var/log/dockerd.log &
		until docker info &>/dev/null; do sleep 1; kill -0 $! || exit 1; done
		tar -C /usr -c bin/busybox | docker import - busybox`)

	testenv.Equal(t, "its daemon", u.slowly(sb, "docker info --format '{{.Driver}}'; readlink /proc/$(cat /run/docker.pid)/exe"), "overlay2\n/usr/sbin/dockerd")
	testenv.Equal(t, "a container's cap and process", u.slowly(sb, `docker run --rm --memory 64m busybox busybox sh -c 'busybox cat /sys/fs/cgroup/memory.max; echo $$'`), "67108864\n1")
	contains(t, u.slowly(sb, "docker run --rm busybox busybox wget -qO- http://"+outside.name), "outside over HTTP/1.1")
	u.slowly(sb, `docker run -d -p 8000:80 busybox busybox sh -c 'echo served >/index.html; exec busybox httpd -f'`)
	const get = "until busybox wget -qO- http://127.0.0.1:8000; do sleep 1; done"
	testenv.Equal(t, "a published port", u.slowly(sb, get), "served")

	// A hook runs while all else is frozen.
	u.sh(sb, `mkdir -p /etc/warren/clone.d; cd /etc/warren/clone.d
		printf '#!/bin/sh\ngrep frozen /sys/fs/cgroup/docker/cgroup.events >/frozen\n' >look; chmod +x look`)
	child := u.fork(sb, 1)[0]
	testenv.Equal(t, "the same in a fork, and its containers before it ran", u.slowly(child, get+"; cat /frozen"), "served\nfrozen 1")
}

func TestContainersEntrypointGivesADatabase(t *testing.T) {
	u := newUser(t, commonNode(t))
	config := v1.Config{Entrypoint: []string{"redis-server"}, Cmd: []string{"--port", "7000"}, ExposedPorts: map[string]struct{}{"7000/tcp": {}}}
	image := testimage.NewRegistry(t, false).Push(t, "redis:1", debianImage(t, "programs", config))
	c := u.cli()
	c.ok("run", "--name", "db", "--image", image, "--run-entrypoint")
	testenv.Equal(t, "its answer", c.ok("exec", "db", "--", "sh", "-c", "until redis-cli -p 7000 ping 2>/dev/null; do sleep 1; done"), "PONG")
	testenv.Eventually(t, "the logs have its output", func() bool { return strings.Contains(c.ok("logs", "db"), "Ready to accept connections") })
}

func TestChromiumInASandboxTrustsTheNode(t *testing.T) {
	u, api := newUser(t, commonNode(t)), newSite("api")
	image := testimage.NewRegistry(t, false).Push(t, "chromium:1", debianImage(t, "chromium", v1.Config{}))
	snapshot, err := u.snapshot(client.SnapshotSpec{Name: "chromium", Image: image})
	must(t, err)
	token := u.secret("TOKEN", api.name)
	sb := u.create(client.SandboxSpec{Snapshot: snapshot.ID, ProxyConfig: &warren.ProxyConfig{
		Rules:         []warren.ProxyRule{bearerRule("TOKEN", api.name)},
		AccessControl: warren.AccessControl{AllowList: []string{api.name}},
	}})
	page := u.slowly(sb, "chromium --headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking "+
		"--disable-component-update --dump-dom https://"+api.name+"/page")
	contains(t, page, "api over HTTP")
	contains(t, strings.Join(api.took(), "\n"), "/page Bearer "+token)
}
