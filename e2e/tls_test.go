package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testnet"
	"github.com/warren-sandbox/warren/node/ownfs"
)

func TestOffLoopbackTheAPIServesTLSOrMustBeToldNotTo(t *testing.T) {
	testenv.Assets(t)
	c := cli{t: t, dir: t.TempDir()}
	name := newHostName("warren")
	world.Point(name, testnet.NodeIP)
	certificate, err := world.Serving().GetCertificate(&tls.ClientHelloInfo{ServerName: name})
	must(t, err)
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	must(t, err)
	c.write("tls.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]}))+string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})))
	serve := []string{"serve", "--vmm", testenv.VMM(), "--assets-dir", testenv.Assets(t), "--data-dir", filepath.Join(c.dir, "data"), "--listen", testnet.NodeIP + ":7700"}
	t.Cleanup(func() { must(t, ownfs.Unmount(filepath.Join(c.dir, "data"))) })
	serves := func(scheme string, flags ...string) {
		t.Helper()
		var log strings.Builder
		node := exec.Command(filepath.Join(testenv.Bin(t), "warren"), append(serve, flags...)...)
		node.Dir, node.Stderr = c.dir, &log
		must(t, node.Start())
		defer func() {
			_, _ = node.Process.Signal(syscall.SIGTERM), node.Wait()
			testenv.Equal(t, fmt.Sprint("a warning with ", flags), strings.Contains(log.String(), "in plain text"), scheme == "http")
		}()
		visitor := http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: world.Pool}, DisableKeepAlives: true}}
		testenv.Eventually(t, "it serves "+scheme, func() bool {
			resp, err := visitor.Get(scheme + "://" + name + ":7700/healthz")
			return err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
		})
	}
	c.refuses(1, "--allow-plain-http", serve...)
	serves("https", "--tls-cert", "tls.pem", "--tls-key", "tls.pem")
	c.refuses(1, "--allow-plain-http", serve...)
	serves("http", "--allow-plain-http")
	serves("http", "--public-url", "https://"+name)
	c.refuses(1, "--allow-plain-http", serve...)
}
