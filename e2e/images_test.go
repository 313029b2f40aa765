package e2e

import (
	"archive/tar"
	"bytes"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

func TestCoreAPulledImageShowsWhatAContainerWould(t *testing.T) {
	n := commonNode(t)
	u, registry, file := newUser(t, n), testimage.NewRegistry(t, false), testimage.File
	owned := file("owned", "")
	owned.Uid, owned.Gid, owned.Mode = 1000, 2000, 0o4750
	base := testimage.Gzip(t, append(testimage.BusyBox(t, "sh", "ls", "cat", "stat", "id"),
		file("etc/passwd", "root:x:0:0::/root:/bin/sh\napp:x:1000:1000::/home/app:/bin/sh\n"), file("etc/group", "app:x:1000:\nextra:x:2000:app\n"),
		file("data/removed", "1"), file("data/replaced", "old"), file("data/original", "linked"), testimage.Link("data/link", "data/original"),
		file("opaque/hidden", "1"), owned,
		testimage.Entry{Header: tar.Header{Typeflag: tar.TypeFifo, Name: "fifo", Mode: 0o600}},
	)...)
	top := testimage.Zstd(t, file("data/.wh.removed", ""), file("data/.wh.original", ""), file("data/replaced", "new"), file("opaque/.wh..wh..opq", ""), file("opaque/shown", "1"))
	config := v1.Config{User: "app", WorkingDir: "/not/in/the/image", Env: []string{"A=image", "B=image", "C=image"}, Entrypoint: []string{"/bin/sh", "-c", "echo >/tmp/entrypoint-ran"}}
	ref := registry.Push(t, "app:1", testimage.Index(t, testimage.ImageFor(t, "arm64", v1.Config{}, top), testimage.Image(t, config, base, top)))

	leavesNothing(t, n, "and goes with its snapshot", func(t *testing.T) {
		u := u.in(t)
		snapshot, err := u.snapshot(client.SnapshotSpec{Name: "app", Image: ref, RunConfig: warren.RunConfig{EnvVars: map[string]string{"B": "snapshot", "C": "snapshot"}}})
		must(t, err)
		testenv.Equal(t, "entrypoint", snapshot.ImageConfig.Entrypoint, config.Entrypoint)

		sb := u.create(client.SandboxSpec{Snapshot: "app", RunConfig: warren.RunConfig{EnvVars: map[string]string{"C": "sandbox"}}})
		testenv.Equal(t, "config", u.sh(sb, "id; pwd; echo $HOME $A $B $C"),
			"uid=1000(app) gid=1000(app) groups=1000(app),2000(extra)\n/not/in/the/image\n/home/app image snapshot sandbox")
		testenv.Equal(t, "files", u.sh(sb, "echo /data/* /opaque/* /tmp/*; cat /data/link /data/replaced; stat -c ' %u %g %a %F' /owned /fifo"),
			"/data/link /data/replaced /opaque/shown /tmp/*\nlinkednew 1000 2000 4750 regular empty file\n 0 0 600 fifo")
		testenv.Equal(t, "the root", u.sh(sb, "echo /*"), "/bin /data /dev /etc /fifo /lib /not /opaque /owned /proc /sys /tmp /var")
		testenv.Equal(t, "what the agent has added there", u.sh(sb, "echo /lib/* /var/*"), "/lib/modules /var/lib /var/run")
		must(t, u.DeleteSandbox(t.Context(), sb.ID))
		must(t, u.DeleteSnapshot(t.Context(), "app"))
	})
}

func TestAnImportedImageWithNoShellRunsPrograms(t *testing.T) {
	u := newUser(t, commonNode(t))
	archive := testimage.DockerSave(t, map[string]v1.Image{"example.com/bare:1": testimage.Image(t, v1.Config{}, testimage.Gzip(t, testimage.BusyBox(t, "echo")...))})
	snapshot, err := u.ImportSnapshot(t.Context(), client.ImportSpec{Name: "bare"}, bytes.NewReader(archive))
	must(t, err)
	_, err = u.WaitSnapshot(t.Context(), snapshot.ID, nil)
	must(t, err)
	sb := u.create(client.SandboxSpec{Snapshot: snapshot.ID})
	testenv.Equal(t, "output", u.sh(sb, `echo 'no  shell' "here"`), "no  shell here")
	_, err = u.Run(t.Context(), sb.ID, client.Command{Line: "echo a | echo b"})
	fails(t, err, nil, "the image has no shell")
}

func TestANodeTakesImagesFromContainerd(t *testing.T) {
	t.Parallel()
	testenv.Assets(t)
	// Nothing serves this name, so only containerd can have it.
	const ref = "localhost:1/only-here:1"
	image := testimage.Image(t, v1.Config{}, testimage.Gzip(t, append(testimage.BusyBox(t, "sh", "cat"), testimage.File("origin", "containerd"))...))
	u := newUser(t, ownNode(t, t.TempDir(), "--containerd", testimage.Containerd(t, testimage.DockerSave(t, map[string]v1.Image{ref: image}))))
	_, err := u.snapshot(client.SnapshotSpec{Name: "local", Image: ref})
	must(t, err)
	testenv.Equal(t, "output", u.sh(u.create(client.SandboxSpec{Snapshot: "local"}), "cat /origin"), "containerd")
}
