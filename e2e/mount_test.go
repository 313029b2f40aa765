package e2e

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/cgi"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
)

// objectStore is a real MinIO, which has the bucket "work".
type objectStore struct {
	t             *testing.T
	host, address string
	keyID, key    string
	refusesWrites atomic.Bool
}

func (u *user) objectStore() *objectStore {
	t, program := u.t, os.Getenv("WARREN_TEST_MINIO")
	s := &objectStore{t: t, host: newHostName("s3"), address: freeAddress(t), keyID: "AKIA" + rand.Text()[:16]}
	s.key = u.secret("S3_KEY", s.host)
	server := exec.Command(program, "server", "--quiet", "--address", s.address, t.TempDir())
	server.Env = []string{"HOME=" + t.TempDir(), "MINIO_ROOT_USER=" + s.keyID, "MINIO_ROOT_PASSWORD=" + s.key, "MINIO_UPDATE=off", "MINIO_BROWSER=off"}
	must(t, server.Start())
	t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.Out.URL.Scheme, r.Out.URL.Host = "http", s.address }}
	world.Host(s.host, func(w http.ResponseWriter, r *http.Request) {
		if s.refusesWrites.Load() && r.Method == http.MethodPut {
			http.Error(w, "<Error><Code>AccessDenied</Code></Error>", http.StatusForbidden)
			return
		}
		proxy.ServeHTTP(w, r)
	})
	testenv.Eventually(t, "MinIO has a bucket", func() bool { return s.do("PUT", "", "") == "" })
	return s
}

func needMinIO(t *testing.T) {
	if os.Getenv("WARREN_TEST_MINIO") == "" {
		t.Skip("needs an S3 server; run `sudo make test-mounts`")
	}
}

func (s *objectStore) sign(r *http.Request) {
	r.Header.Set("X-Amz-Content-Sha256", "UNSIGNED-PAYLOAD")
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	keys := aws.Credentials{AccessKeyID: s.keyID, SecretAccessKey: s.key}
	_ = signer.SignHTTP(r.Context(), keys, r, "UNSIGNED-PAYLOAD", "s3", "us-east-1", time.Now())
}

// do returns the body of the answer, or why there is none.
func (s *objectStore) do(method, key, body string) string {
	r, err := http.NewRequestWithContext(s.t.Context(), method, "http://"+s.address+"/work/"+key, strings.NewReader(body))
	must(s.t, err)
	s.sign(r)
	resp, err := http.DefaultClient.Do(r)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	answer, _ := io.ReadAll(resp.Body)
	return strings.TrimSpace(string(answer))
}

func (s *objectStore) mount(id, prefix string) warren.Mount {
	return warren.Mount{
		ID: id, Type: warren.MountS3, MountPath: "/mnt/mounts/" + id, RefreshIntervalSeconds: 1, Cache: warren.MountCache{WritebackSeconds: new(3600)},
		S3: &warren.S3Mount{Bucket: "work", Prefix: prefix, EndpointURL: "https://" + s.host, PathStyle: true},
	}
}

func (s *objectStore) spec(mounts ...warren.Mount) client.SandboxSpec {
	return client.SandboxSpec{MountConfig: &warren.MountConfig{Mounts: mounts, Auth: warren.MountAuth{AWS: &warren.AWSAuth{
		AccessKeyID:     warren.ProxyValue{Type: warren.Opaque, Value: s.keyID},
		SecretAccessKey: warren.ProxyValue{Type: warren.WorkspaceSecret, Value: "{S3_KEY}"},
	}}}}
}

func (u *user) refusesCreate(spec client.SandboxSpec, parts ...string) {
	u.t.Helper()
	spec.Name = "refused"
	_, err := u.CreateSandbox(u.t.Context(), spec)
	fails(u.t, err, warren.ErrInvalid, parts...)
	_, err = u.Sandbox(u.t.Context(), spec.Name)
	fails(u.t, err, warren.ErrNotFound)
}

func (u *user) awaitFile(sb warren.Sandbox, path, text string) {
	u.t.Helper()
	testenv.Eventually(u.t, path+" has "+text, func() bool { return u.sh(sb, "cat "+path+"; true") == text })
}

func TestMountsOfS3ReadWriteAndRefreshWithNoKeyInTheGuest(t *testing.T) {
	needMinIO(t)
	u := newUser(t, commonNode(t))
	s := u.objectStore()
	s.do("PUT", "in/a%20b.txt", "given")
	s.do("PUT", "out-private/secret", "hidden")
	in := s.mount("in", "in")
	in.ReadOnly = true
	sb := u.create(s.spec(in, s.mount("out", "out")))
	testenv.Equal(t, "a file", u.sh(sb, "cd /mnt/mounts; ! touch in/new && cat 'in/a b.txt'"), "given")
	s.do("PUT", "in/later", "fresh")
	u.awaitFile(sb, "/mnt/mounts/in/later", "fresh")

	gateway := func(position int, path string) string {
		return fmt.Sprintf("--path-as-is 'http://%s:%d/work/%s'", wire.HostIP, wire.FirstMountPort+position, path)
	}
	contains(t, u.curl(sb, gateway(0, "in/later")), "fresh")
	for _, args := range []string{
		gateway(1, "out-private/secret"), gateway(1, "out/../out-private/secret"), gateway(1, "?prefix="),
		"-X PUT -H 'X-Amz-Copy-Source: work/out-private/secret' " + gateway(1, "out/stolen"), "-X DELETE " + gateway(0, "in/later"),
	} {
		contains(t, u.curl(sb, args), "outside the mount")
	}
	contains(t, u.curl(sb, "https://"+s.host+"/work/out-private/secret"), "AccessDenied")

	u.sh(sb, "cd /mnt/mounts/out; mkdir dir; echo paused > dir/staged; mv dir/staged dir/one")
	u.nowhere(sb, s.key, s.keyID)
	testenv.Equal(t, "after a pause", s.do("GET", "out/dir/one", ""), "paused")
	u.sh(sb, "cd /mnt/mounts/out; mv dir/one moved; echo stopped > two")
	must(t, u.ShutDownSandbox(t.Context(), sb.ID))
	testenv.Equal(t, "after a stop", s.do("GET", "out/moved", "")+" "+s.do("GET", "out/two", ""), "paused stopped")

	s.refusesWrites.Store(true)
	u.sh(sb, "echo deleted > /mnt/mounts/out/three")
	fails(t, u.DeleteSandbox(t.Context(), sb.ID), warren.ErrConflict, "/mnt/mounts/out/three", "force")
	s.refusesWrites.Store(false)
	u.remove(sb)
	testenv.Equal(t, "after a delete", s.do("GET", "out/three", ""), "deleted")
}

func TestMountsLoseNoFileThatIsOpenLargeOrWrittenInAFork(t *testing.T) {
	needMinIO(t)
	u := newUser(t, commonNode(t))
	s := u.objectStore()
	for i := range 1100 {
		s.do("PUT", fmt.Sprint("out/many/file%20", i), "")
	}
	s.do("PUT", "out/large", strings.Repeat("x", 201<<20))
	out := s.mount("out", "out")
	out.Cache.WritebackSeconds = new(0)
	spec := s.spec(out)
	parent := u.create(spec)
	testenv.Equal(t, "a list of two pages", u.sh(parent, "ls /mnt/mounts/out/many | wc -l"), "1100")
	_, err := u.CaptureSnapshot(t.Context(), parent.ID, client.CaptureSpec{Name: "shared", Shared: true})
	fails(t, err, warren.ErrConflict, "cached files")

	child := u.fork(parent, 1)[0]
	u.sh(child, "echo end >> /mnt/mounts/out/large")
	u.remove(child)
	large := s.do("GET", "out/large", "")
	testenv.Equal(t, "what was appended, and uploaded in parts", large[min(len(large), 201<<20):], "end")

	s.refusesWrites.Store(true)
	u.sh(parent, `python3 -c "import time; f = open('/mnt/mounts/out/log', 'w'); print('line', file=f, flush=True); open('/wrote', 'w'); time.sleep(1e6)" &>/dev/null &
		until test -e /wrote; do sleep 0.1; done`)
	fails(t, u.DeleteSandbox(t.Context(), parent.ID), warren.ErrConflict, "/mnt/mounts/out/log")
	u.sh(parent, "pkill -9 rclone; sleep 0.5; ! touch /mnt/mounts/out/lost")
	s.refusesWrites.Store(false)
	u.remove(parent)
	testenv.Equal(t, "the file that was open", s.do("GET", "out/log", ""), "line")
}

func TestMountsWithAWrongBucketOrKeyFailTheCreate(t *testing.T) {
	needMinIO(t)
	u := newUser(t, commonNode(t))
	s := u.objectStore()
	wrong := s.mount("m", "")
	wrong.S3.Bucket = "absent"
	u.refusesCreate(s.spec(wrong), "NoSuchBucket")
	u.secret("S3_KEY", s.host)
	u.refusesCreate(s.spec(s.mount("m", "")), "SignatureDoesNotMatch")
}

// Google's server is stood in for by one that checks the token, and passes the request to MinIO.
func TestMountsOfGCSUseATokenThatTheGuestNeverHas(t *testing.T) {
	needMinIO(t)
	u := newUser(t, commonNode(t))
	s := u.objectStore()
	_, secrets := u.googleCloud()
	proxy := &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host, r.Out.Host = "http", s.address, ""
		r.Out.Header = http.Header{}
		if part := r.In.Header.Get("Range"); part != "" {
			r.Out.Header.Set("Range", part)
		}
		if r.In.Header.Get("Authorization") == "Bearer "+secrets[0] {
			s.sign(r.Out)
		}
	}}
	world.Host("storage.googleapis.com", proxy.ServeHTTP)
	s.do("PUT", "data/given", "from a bucket")
	sb := u.create(client.SandboxSpec{MountConfig: &warren.MountConfig{
		Auth:   warren.MountAuth{GCP: &warren.GCPAuth{ServiceAccountJSON: warren.ProxyValue{Type: warren.WorkspaceSecret, Value: "{GCP_KEY}"}}},
		Mounts: []warren.Mount{{ID: "g", Type: warren.MountGCS, MountPath: "/mnt/g", GCS: &warren.GCSMount{Bucket: "work", Prefix: "data"}}},
	}})
	u.sh(sb, "cp /mnt/g/given /mnt/g/copy")
	u.nowhere(sb, secrets...)
	testenv.Equal(t, "the copy", s.do("GET", "data/copy", ""), "from a bucket")
}

func TestMountsOfARepositoryRefreshInAnImageWithNoGit(t *testing.T) {
	t.Parallel()
	u, root := newUser(t, commonNode(t)), t.TempDir()
	commit := func(text string) {
		must(t, os.WriteFile(filepath.Join(root, "file"), []byte(text), 0o644))
		cmd := exec.Command("sh", "-ec", "git init -qb main; git add file; git -c user.name=u -c user.email=u@example.test commit -qm change")
		cmd.Dir = root
		must(t, cmd.Run())
	}
	commit("first")
	git, err := exec.LookPath("git")
	must(t, err)
	backend := &cgi.Handler{Path: git, Args: []string{"http-backend"}, Env: []string{"GIT_PROJECT_ROOT=" + filepath.Dir(root), "GIT_HTTP_EXPORT_ALL=1"}}
	host, secrets := u.guarded("GIT_TOKEN", backend)
	spec := func(branch string) client.SandboxSpec {
		repository := &warren.GitMount{
			RemoteURL: "https://" + host + "/" + filepath.Base(root), Ref: warren.GitRef{Type: "branch", Name: branch}, RefreshIntervalSeconds: 2,
		}
		return client.SandboxSpec{
			ProxyConfig: &warren.ProxyConfig{Rules: []warren.ProxyRule{loginRule("GIT_TOKEN", host)}},
			MountConfig: &warren.MountConfig{Mounts: []warren.Mount{{ID: "code", Type: warren.MountGit, MountPath: "/code", Git: repository}}},
		}
	}
	u.refusesCreate(spec("absent"), "refs/heads/absent")
	bare := spec("main")
	bare.Snapshot = u.pull(testimage.NewRegistry(t, false), "bare", testimage.Gzip(t, testimage.BusyBox(t, "sh", "cat", "tee", "true")...)).ID
	sb := u.create(bare)
	testenv.Equal(t, "a file", u.sh(sb, "! tee /code/file </dev/null && cat /code/file"), "first")
	commit("second")
	u.awaitFile(sb, "/code/file", "second")
	u.nowhere(sb, secrets...)
}
