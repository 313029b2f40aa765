package system

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/internal/testimage"
	"github.com/warren-sandbox/warren/internal/testnet"
)

func TestNSSTrustsTheCAInANewDatabaseAndInOneThatWasThere(t *testing.T) {
	certutil, tstclnt := testimage.Program(t, "certutil"), testimage.Program(t, "tstclnt")
	run := func(argv ...string) string {
		output, _ := exec.Command(argv[0], argv[1:]...).CombinedOutput()
		return string(output)
	}
	ca, scratch := testnet.NewCA(), t.TempDir()
	pem := ca.ServerPEM("api.test")
	certificate, err := tls.X509KeyPair(pem, pem)
	testenv.Must(t, err)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "the answer") }))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.StartTLS()
	defer server.Close()
	request, theirs := filepath.Join(scratch, "request"), filepath.Join(scratch, "theirs.pem")
	testenv.Must(t, os.WriteFile(request, []byte("GET / HTTP/1.0\r\n\r\n"), 0o600))
	testenv.Must(t, os.WriteFile(theirs, testnet.NewCA().PEM, 0o600))
	host, port, _ := net.SplitHostPort(server.Listener.Addr().String())
	fetch := func(database string) string {
		return run(tstclnt, "-d", database, "-h", host, "-p", port, "-a", "api.test", "-A", request)
	}

	fresh, used := t.TempDir(), t.TempDir()
	freshDatabase, usedDatabase := "sql:"+filepath.Join(fresh, homeNSSDir), "sql:"+filepath.Join(used, newerHomeNSSDir)
	testenv.Must(t, os.MkdirAll(filepath.Join(used, newerHomeNSSDir), 0o700))
	run(certutil, "-N", "-d", usedDatabase, "--empty-password")
	run(certutil, "-A", "-d", usedDatabase, "-n", "theirs", "-t", ",,", "-i", theirs)
	if got := fetch(usedDatabase); strings.Contains(got, "the answer") {
		t.Fatal("it trusts the CA already")
	}

	// More CAs than fit, and then the same again.
	bundle := string(ca.PEM) + strings.Repeat(string(ca.PEM), 100)
	for range 2 {
		testenv.Equal(t, "installed", installForNSS(filepath.Join(scratch, "nssdb"), bundle, []string{fresh, used}), true)
	}
	testenv.Contains(t, fetch(freshDatabase), "the answer")
	testenv.Contains(t, fetch(usedDatabase), "the answer")

	// A user's own certificates stay, and more can be added.
	run(certutil, "-A", "-d", freshDatabase, "-n", "theirs", "-t", "C,,", "-i", theirs)
	for _, database := range []string{freshDatabase, usedDatabase} {
		testenv.Contains(t, run(certutil, "-L", "-d", database), "theirs")
	}
	testenv.Contains(t, fetch(freshDatabase), "the answer")
}

func TestNoLinkInAHomeLeadsTheAgentOutOfIt(t *testing.T) {
	home, elsewhere := t.TempDir(), t.TempDir()
	testenv.Must(t, os.Symlink(elsewhere, filepath.Join(home, ".pki")))
	testenv.Fails(t, linkNSS(home, ownNSSDir), nil)
	entries, err := os.ReadDir(elsewhere)
	testenv.Must(t, err)
	testenv.Equal(t, "files", len(entries), 0)
}

func TestFirefoxKeepsItsOtherPolicies(t *testing.T) {
	for old, want := range map[string]string{
		`{}`: `{"policies":{"Certificates":{"Install":["ca"]}}}`,
		`{"policies":{"A":true,"Certificates":{"Install":["b"]}}}`: `{"policies":{"A":true,"Certificates":{"Install":["b","ca"]}}}`,
		`{"policies":{"Certificates":{"Install":["ca"]}}}`:         `{"policies":{"Certificates":{"Install":["ca"]}}}`,
		`{broken`: `{broken`,
	} {
		got, _ := withCertificatePolicy([]byte(old), "ca")
		testenv.Equal(t, "the policies", strings.Join(strings.Fields(string(got)), ""), want)
	}
}
