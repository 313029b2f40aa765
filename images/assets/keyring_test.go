package assets

import (
	"bytes"
	"crypto/sha1"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func carriedKey(t *testing.T, name string) []byte {
	t.Helper()
	key, err := carriedKeys.ReadFile("keys/debian-archive-" + name + ".gpg")
	testenv.Must(t, err)
	return key
}

// The fingerprints are those that Debian publishes at https://ftp-master.debian.org/keys.html.
func TestTheCarriedKeysAreDebians(t *testing.T) {
	fingerprints := map[string]string{
		"bookworm-automatic":          "B8B80B5B623EAB6AD8775C45B7C5D7D6350947F8",
		"bookworm-security-automatic": "05AB90340C0C5E797F44A8C8254CF3B5AEC0A8F0",
		"bookworm-stable":             "4D64FEC119C2029067D6E791F8D2585B8783D481",
		"trixie-automatic":            "04B54C3CDCA79751B16BC6B5225629DF75B188BD",
		"trixie-security-automatic":   "5E04A1E3223A19A20706E20F9904613D4CCE68C6",
	}
	files, err := carriedKeys.ReadDir("keys")
	testenv.Must(t, err)
	testenv.Equal(t, "keys", len(files), len(fingerprints))
	for name, want := range fingerprints {
		testenv.Equal(t, name, strings.Join(primaryFingerprints(carriedKey(t, name)), " "), want)
	}
}

// primaryFingerprints reads OpenPGP packets in the legacy format, with lengths of one or two bytes.
func primaryFingerprints(keyring []byte) (fingerprints []string) {
	const publicKeyTag = 6
	for len(keyring) > 0 {
		tag, header, length := keyring[0]>>2&0xf, 2, int(keyring[1])
		if keyring[0]&1 == 1 {
			header, length = 3, length<<8|int(keyring[2])
		}
		if tag == publicKeyTag {
			hashed := append([]byte{0x99, byte(length >> 8), byte(length)}, keyring[header:header+length]...)
			fingerprints = append(fingerprints, fmt.Sprintf("%X", sha1.Sum(hashed)))
		}
		keyring = keyring[header+length:]
	}
	return fingerprints
}

func TestTheHostsKeysAreKept(t *testing.T) {
	dir := t.TempDir()
	s := &setup{keyring: filepath.Join(dir, "host.gpg")}
	hosts := bytes.Clone(carriedKey(t, "bookworm-stable"))
	hosts[30] ^= 1 // It is now a key that Warren doesn't know.
	hosts = append(hosts, carriedKey(t, "trixie-automatic")...)
	testenv.Must(t, os.WriteFile(s.keyring, hosts, 0o644))

	testenv.Must(t, s.writeKeyring(filepath.Join(dir, "all.gpg")))
	all, err := os.ReadFile(filepath.Join(dir, "all.gpg"))
	testenv.Must(t, err)
	testenv.Equal(t, "the host's come first", bytes.HasPrefix(all, hosts), true)
	testenv.Equal(t, "keys", len(primaryFingerprints(all)), 6)
}

// The mirror has only one suite's signed index, so apt fails in any case. It asks for the
// list of packages only if it trusts that index.
func TestAptVerifiesDebianWhateverTheHostsKeyring(t *testing.T) {
	if _, err := exec.LookPath("apt-get"); err != nil {
		t.Skip("needs apt")
	}
	packed, err := os.ReadFile("testdata/bookworm-updates-InRelease.gz")
	testenv.Must(t, err)
	genuine, err := decompress(t.Context(), packed)
	testenv.Must(t, err)
	forged := bytes.Replace(genuine, []byte("Origin: Debian"), []byte("Origin: Nobody"), 1)
	stale := carriedKey(t, "bookworm-security-automatic")
	signers := append(carriedKey(t, "bookworm-automatic"), carriedKey(t, "trixie-automatic")...)

	for _, c := range []struct {
		name                      string
		index, keyring, withdrawn []byte
		accepted                  bool
		says                      string
	}{
		{name: "a keyring without the signers", index: genuine, keyring: stale, accepted: true},
		{name: "no keyring", index: genuine, accepted: true},
		{name: "a changed index", index: forged, keyring: stale, says: "is not signed"},
		{name: "withdrawn signers", index: genuine, keyring: stale, withdrawn: signers, says: "upgrade Warren, or the package debian-archive-keyring"},
	} {
		t.Run(c.name, func(t *testing.T) {
			var askedForPackages atomic.Bool
			mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if strings.HasPrefix(r.URL.Path, "/debian/dists/bookworm-updates/main/") {
					askedForPackages.Store(true)
				}
				if r.URL.Path != "/debian/dists/bookworm-updates/InRelease" {
					http.NotFound(w, r)
					return
				}
				_, _ = w.Write(c.index)
			}))
			defer mirror.Close()
			t.Setenv("no_proxy", "127.0.0.1")
			host, dir := t.TempDir(), t.TempDir()
			s := &setup{Config: Config{DebianMirror: mirror.URL + "/debian"}, keyring: filepath.Join(host, "keyring.gpg")}
			for path, data := range map[string][]byte{s.keyring: c.keyring, filepath.Join(host, withdrawnKeyring): c.withdrawn} {
				if data != nil {
					testenv.Must(t, os.WriteFile(path, data, 0o644))
				}
			}

			_, _, err := s.fetchKernelPackage(t.Context(), dir)
			testenv.Fails(t, err, nil, c.says)
			testenv.Equal(t, "accepted", askedForPackages.Load(), c.accepted)
		})
	}
}
