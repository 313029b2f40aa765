package bench

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing/fstest"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/internal/nodeproc"
)

const (
	// registryIP is how guests name the registry. No packet goes to it: the node hands their connections to a proxy on loopback.
	registryIP = "192.0.2.1"
	// A build starts from baseBytes of files, and installs packageBytes more.
	baseBytes    = 32 << 20
	packageBytes = 64 << 20

	// benchDockerfile pulls a package as one stage, and installs and indexes it in another.
	benchDockerfile = `FROM %[1]s/bench:package AS package
FROM %[1]s/bench:base
COPY --from=package / /opt/package
RUN ["/busybox", "sh", "-c", "/busybox find /opt/package -type f | /busybox xargs /busybox md5sum >/opt/index"]
COPY . /app
`
	plainBuild = `cd /context; buildkitd >/dev/null 2>&1 &
buildctl --wait --timeout 600 build --frontend dockerfile.v0 --local context=. --local dockerfile=. --output type=oci,dest=/image.tar`
)

// buildBench has what the two sides of the comparison share.
type buildBench struct {
	node  *nodeproc.Node
	files fstest.MapFS
	// reach lets a machine connect to the registry.
	reach *warren.ProxyConfig
	users int
}

// measureBuild compares a build, up to a snapshot that is ready, with buildctl alone in a default sandbox.
func measureBuild(ctx context.Context, r *rig, m *Measure) (err error) {
	if a, err := assets.Load(r.AssetsDir); err == nil && !a.Builds {
		return skipped("the assets have no BuildKit")
	}
	registry, shell, err := registryWithShell()
	if err != nil {
		return err
	}
	defer registry.close()
	registry.addImage("base", registry.addLayer(1, baseBytes), shell)
	registry.addImage("package", registry.addLayer(2, packageBytes))
	b := &buildBench{
		files: buildContext(fmt.Sprintf(benchDockerfile, registryIP)),
		reach: &warren.ProxyConfig{AccessControl: warren.AccessControl{AllowList: []string{registryIP}}, NoProxy: []string{"*"}},
	}
	proxy, err := startRegistryProxy(registry)
	if err != nil {
		return err
	}
	defer proxy.close()
	b.node, err = r.nodeBehind(ctx, proxy)
	if b.node != nil {
		defer func() { err = errors.Join(err, b.node.Close()) }()
	}
	if err != nil {
		return err
	}

	var repeats []time.Duration
	own := func() (time.Duration, error) {
		first, repeat, err := b.buildTwice(ctx)
		repeats = append(repeats, repeat)
		return first, err
	}
	times, err := inTurn(r.Rounds, own, func() (time.Duration, error) { return b.plain(ctx) })
	if err != nil {
		return err
	}
	first := m.times("A build, up to a snapshot that is ready", times[0]...)
	plain := m.times("Plain buildctl in a new sandbox", times[1]...)
	repeat := m.times("A repeat with nothing changed", repeats[1:]...)
	m.atMost("A build against plain buildctl", first/plain, 1.2, ratio)
	m.atMost("A repeat against the first build", repeat/first, 0.1, ratio)
	return nil
}

func buildContext(dockerfile string) fstest.MapFS {
	files := fstest.MapFS{"Dockerfile": {Data: []byte(dockerfile), Mode: 0o644}}
	for i := range 200 {
		files[fmt.Sprintf("src/%d.txt", i)] = &fstest.MapFile{Data: bytes.Repeat(fmt.Appendf(nil, "line of file %d\n", i), 300), Mode: 0o644}
	}
	return files
}

// buildTwice builds as a new user, who has no cache, and then again.
func (b *buildBench) buildTwice(ctx context.Context) (first, repeat time.Duration, err error) {
	b.users++
	key, err := b.node.Admin.CreateKey(ctx, client.KeySpec{User: fmt.Sprint("builder-", b.users)})
	if err != nil {
		return 0, 0, err
	}
	c, err := client.New(client.Config{Endpoint: b.node.Endpoint, APIKey: key.Secret})
	if err != nil {
		return 0, 0, err
	}
	var (
		times    [2]time.Duration
		snapshot warren.Snapshot
	)
	for i := range times {
		began := time.Now()
		snapshot, err = c.Build(ctx, warren.BuildSpec{Name: "app", ProxyConfig: b.reach}, client.BuildOptions{Files: b.files})
		if err != nil {
			return 0, 0, err
		}
		times[i] = time.Since(began)
	}
	return times[0], times[1], c.DeleteSnapshot(ctx, snapshot.ID)
}

// plain times a create, the upload of the context, and buildctl up to an archive in the sandbox.
func (b *buildBench) plain(ctx context.Context) (time.Duration, error) {
	var files bytes.Buffer
	archive := tar.NewWriter(&files)
	// Writes to memory don't fail.
	_ = archive.AddFS(b.files)
	_ = archive.Close()
	began := time.Now()
	sb, err := b.node.Admin.CreateSandbox(ctx, client.SandboxSpec{ProxyConfig: b.reach})
	if err != nil {
		return 0, err
	}
	defer remove(ctx, b.node.Admin, sb)
	line := "mkdir /context; tar -xC /context; " + plainBuild
	result, err := b.node.Admin.Run(ctx, sb.ID, client.Command{Line: line, Stdin: &files})
	if err == nil && result.ExitCode != 0 {
		err = fmt.Errorf("buildctl failed: %s", result.Stderr)
	}
	return time.Since(began), err
}

// nodeBehind starts a node that hands all its guests' connections to a proxy, and trusts that proxy's certificate.
func (r *rig) nodeBehind(ctx context.Context, proxy *backend) (*nodeproc.Node, error) {
	n, err := r.newNode("builds")
	if err != nil {
		return nil, err
	}
	ca := filepath.Join(n.Dir, "ca.pem")
	if err := os.WriteFile(ca, proxy.ca, 0o600); err != nil {
		return nil, err
	}
	n.Args = slices.DeleteFunc(n.Args, func(arg string) bool { return arg == "--no-egress" })
	// Each build is a new user's, and stands for one who has had sandboxes before.
	n.Args = append(n.Args, "--egress-proxy", "http://"+proxy.address.String(), "--egress-no-proxy", "", "--egress-ca", ca,
		"--egress-allow-private", registryIP, "--share-default-snapshot")
	if err := n.Start(ctx); err != nil {
		return n, err
	}
	return n, n.AwaitReady(ctx)
}
