package system

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	ownCAs = "/etc/warren/ca.pem"
	// The lines around the part of a bundle that the agent maintains.
	blockStart = "# Begin Warren's CAs\n"
	blockEnd   = "# End Warren's CAs\n"
)

var (
	// bundles has those of Debian and Alpine, Fedora, SUSE and LibreSSL.
	bundles = []string{
		"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem",
	}
	// anchors are what each makes its bundle from, by the directory that shows that it may.
	anchors = map[string]string{
		"/usr":              "/usr/local/share/ca-certificates/warren.crt",
		"/etc/pki/ca-trust": "/etc/pki/ca-trust/source/anchors/warren.crt",
		"/etc/pki/trust":    "/etc/pki/trust/anchors/warren.crt",
	}
	javaHomes = []string{
		"/usr/lib/jvm/*", "/usr/lib/jvm/*/jre", "/usr/lib64/jvm/*", "/usr/java/*", "/usr/local/*",
		"/opt/*", "/opt/*/*", "/opt/conda/lib/jvm",
	}
)

// Trust keeps the node's CAs where programs look. A clone remembers what its
// template did, so that an ordinary start touches no file.
type Trust struct {
	markJava sync.Once

	mu sync.Mutex
	// installed is in the system's bundles, and in each of the files in added.
	installed string
	added     []string
	roots     string
	// bundle is the system's.
	bundle string
	// copied is when it had last been changed, as Java's store has it.
	copied time.Time
}

// Install adds the CAs to the guest's trust stores. It is best effort, like all that edits the user's files.
// What fails is tried again at the next start.
func (t *Trust) Install(want wire.Trust) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.roots = cmp.Or(want.Roots, t.roots)
	if want.CAs == "" {
		return
	}
	if want.CAs != t.installed && t.installForSystem(want.CAs) {
		t.installed = want.CAs
		t.added = nil
		t.roots = ""
	}
	for _, path := range want.Bundles {
		if !slices.Contains(t.added, path) && addTo(path, want.CAs) {
			t.added = append(t.added, path)
		}
	}
}

func (t *Trust) installForSystem(cas string) bool {
	ok := put(ownCAs, cas)
	t.bundle = ""
	for _, path := range bundles {
		if info, err := os.Stat(path); err == nil && info.Size() > 0 {
			t.bundle = cmp.Or(t.bundle, path)
			ok = addTo(path, cas) && ok
		}
	}
	// With only these in it, a bundle would shut out the roots that some programs bring.
	if t.bundle == "" && t.roots != "" && put(bundles[0], withBlock(t.roots, cas)) {
		t.bundle = bundles[0]
	}
	for sign, path := range anchors {
		if _, err := os.Stat(sign); err == nil {
			ok = put(path, cas) && ok
		}
	}
	passwd, _ := os.ReadFile("/etc/passwd")
	ok = installForNSS(ownNSSDir, cas, homesIn(string(passwd))) && ok
	ok = installForFirefox() && ok
	if !t.writeForJava() {
		return false
	}
	for _, pattern := range javaHomes {
		dirs, _ := filepath.Glob(pattern + "/lib/security")
		for _, dir := range dirs {
			// Java prefers a file of this name to its own. One that is there already stays.
			_ = os.Symlink(wire.JavaTrustStore, dir+"/jssecacerts")
		}
	}
	return ok
}

func (t *Trust) writeForJava() bool {
	source := cmp.Or(t.bundle, ownCAs)
	info, statErr := os.Stat(source)
	all, err := os.ReadFile(source)
	if statErr != nil || err != nil {
		return false
	}
	if !put(wire.JavaTrustStore, string(javaKeyStore(all))) {
		return false
	}
	t.copied = info.ModTime()
	return true
}

// Environment returns the variables that lead programs to the files, under a command's
// own. It first has Java's store follow any change to the system's bundle.
func (t *Trust) Environment() map[string]string {
	t.mu.Lock()
	defer t.mu.Unlock()
	env := map[string]string{}
	// A user may have removed one, and a variable that names no file stops a program.
	if _, err := os.Stat(ownCAs); err == nil {
		env[wire.ExtraCAsVariable] = ownCAs
		env[playwrightPoliciesVariable] = firefoxPolicies
	}
	if info, err := os.Stat(t.bundle); err == nil && info.Mode().IsRegular() {
		if !info.ModTime().Equal(t.copied) {
			t.writeForJava()
		}
		for _, name := range wire.BundleVariables() {
			env[name] = t.bundle
		}
	}
	return env
}

func put(path, text string) bool {
	_ = os.MkdirAll(filepath.Dir(path), 0o755)
	return rewrite(path, func(string) string { return text })
}

// addTo edits a bundle that exists, wherever its links lead. It leaves any other kind of file as it is.
func addTo(path, cas string) bool {
	path, err := filepath.EvalSymlinks(path)
	if err != nil || path == ownCAs {
		return false
	}
	return rewrite(path, func(old string) string {
		if old != "" && !strings.Contains(old, "-----BEGIN") || strings.Contains(old, "PRIVATE KEY-----") {
			return old
		}
		return withBlock(old, cas)
	})
}

func withBlock(bundle, cas string) string {
	if before, rest, found := strings.Cut(bundle, blockStart); found {
		if _, after, ended := strings.Cut(rest, blockEnd); ended {
			rest = after
		}
		bundle = before + rest
	}
	if bundle != "" && !strings.HasSuffix(bundle, "\n") {
		bundle += "\n"
	}
	return bundle + blockStart + cas + blockEnd
}
