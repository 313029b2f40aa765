package e2e

import (
	"bytes"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

// The guest's own `docker` stands in for one that is hostile. TestContainersRunInADefaultSandbox exports from the real one.
func TestAnExportTrustsNothingThatTheGuestSends(t *testing.T) {
	t.Parallel()
	u := newUser(t, commonNode(t))
	sb := u.create(client.SandboxSpec{})
	archive := testimage.DockerSave(t, map[string]v1.Image{"app:1": busyBoxImage(t, v1.Config{Entrypoint: []string{"old"}, Cmd: []string{"kept"}})})
	must(t, u.Upload(t.Context(), sb.ID, "/image.tar", bytes.NewReader(archive), client.UploadOptions{}))
	begin := func(u *user, script, fields string) warren.Snapshot {
		must(u.t, u.Upload(t.Context(), sb.ID, "/usr/local/bin/docker", strings.NewReader("#!/bin/sh\n"+script), client.UploadOptions{Mode: 0o755}))
		r := u.call("POST", "/v2/sandboxes/boxes/"+sb.ID+"/snapshot", `{"name": "out", "docker_image": "app"`+fields+`}`)
		return decode[warren.Snapshot](u.t, r.body)
	}

	for name, c := range map[string]struct{ script, want string }{
		"garbage without end":     {"exec yes", "archive"},
		"an archive that is cut":  {"head -c 100000 /image.tar", "archive"},
		"a failure after the end": {`cat /image.tar; echo "no $3" >&2; exit 3`, "no app:latest"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := u.WaitSnapshot(t.Context(), begin(u.in(t), c.script, "").ID, nil)
			fails(t, err, nil, c.want)
		})
	}

	s := begin(u, "until [ -e /go ]; do sleep 0.1; done; cat /image.tar", `, "image_config": {"entrypoint": ["new"], "exposed_ports": [80]}`)
	u.rewire(sb, warren.ProxyConfig{Sensitive: true, AccessControl: warren.AccessControl{AllowList: []string{"example.test"}}})
	u.sh(sb, "touch /go")
	s, err := u.WaitSnapshot(t.Context(), s.ID, nil)
	must(t, err)
	testenv.Equal(t, "a mark that came during the export", s.Sensitive, true)
	testenv.Equal(t, "its config", [][]string{s.ImageConfig.Entrypoint, s.ImageConfig.Cmd, s.ImageConfig.ExposedPorts}, [][]string{{"new"}, {"kept"}, {"80/tcp"}})
}
