package testimage

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/crypto/bcrypt"

	"github.com/warren-sandbox/warren/internal/testenv"
)

// The login of a private [Registry].
const (
	Username = "robot"
	Password = "a password that must never be stored in the clear"
)

// RegistryIP is the loopback address of every [Registry], which a node must open for its members to pull.
const RegistryIP = "127.0.0.77"

// Registry is the reference registry server, on loopback.
type Registry struct {
	Host string
	dir  string
}

// NewRegistry starts a registry that ends with the test.
func NewRegistry(t testing.TB, private bool) *Registry {
	t.Helper()
	listener, err := net.Listen("tcp", RegistryIP+":0")
	testenv.Must(t, err)
	r := &Registry{Host: listener.Addr().String(), dir: t.TempDir()}
	testenv.Must(t, listener.Close())
	config := fmt.Sprintf("version: 0.1\nstorage: {filesystem: {rootdirectory: %q}}\nhttp: {addr: %q}\n", r.dir, r.Host)
	if private {
		hash, err := bcrypt.GenerateFromPassword([]byte(Password), bcrypt.MinCost)
		testenv.Must(t, err)
		config += fmt.Sprintf("auth: {htpasswd: {realm: test, path: %q}}\n", write(t, r.dir, "users", Username+":"+string(hash)))
	}
	serve(t, "tcp", r.Host, Program(t, "docker-registry"), "serve", write(t, r.dir, "config.yaml", config))
	return r
}

// Push stores an image or an index as repository:tag, and returns its reference.
func (r *Registry) Push(t testing.TB, repository string, image remote.Taggable) string {
	t.Helper()
	ref, err := name.ParseReference(r.Host+"/"+repository, name.Insecure)
	testenv.Must(t, err)
	testenv.Must(t, remote.Push(ref, image, remote.WithAuth(&authn.Basic{Username: Username, Password: Password})))
	return ref.String()
}

// Corrupt changes one byte of a layer on the registry's disk.
func (r *Registry) Corrupt(t testing.TB, layer v1.Layer) {
	t.Helper()
	digest, err := layer.Digest()
	testenv.Must(t, err)
	path := filepath.Join(r.dir, "docker/registry/v2/blobs/sha256", digest.Hex[:2], digest.Hex, "data")
	data, err := os.ReadFile(path)
	testenv.Must(t, err)
	data[len(data)/2] ^= 1
	testenv.Must(t, os.WriteFile(path, data, 0o600))
}

// Containerd starts a containerd that holds the images in an archive, and returns its socket.
func Containerd(t testing.TB, archive []byte) string {
	t.Helper()
	testenv.Root(t)
	// A socket's path must be short.
	dir, err := os.MkdirTemp("", "containerd-")
	testenv.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "socket")
	config := fmt.Sprintf("version = 2\nroot = %q\nstate = %q\ndisabled_plugins = [%q, %q]\n[grpc]\naddress = %q\n",
		dir+"/root", dir+"/state", "io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt", socket)
	serve(t, "unix", socket, Program(t, "containerd"), "--config", write(t, dir, "config.toml", config))
	ctr := exec.Command(Program(t, "ctr"), "--address", socket, "images", "import", "--no-unpack", "-")
	ctr.Stdin = bytes.NewReader(archive)
	if output, err := ctr.CombinedOutput(); err != nil {
		t.Fatalf("ctr: %v: %s", err, output)
	}
	return socket
}

func write(t testing.TB, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	testenv.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func serve(t testing.TB, network, address string, argv ...string) {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	testenv.Must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGKILL)
		_ = cmd.Wait()
	})
	testenv.Eventually(t, argv[0]+" listens", func() bool {
		conn, err := net.Dial(network, address)
		return err == nil && conn.Close() == nil
	})
}
