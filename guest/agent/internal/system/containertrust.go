package system

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren/guest/wire"
)

// ContainerTrustDir is where a container has the files of [WriteContainerTrust]. It is
// in the container's own /dev, so it leaves nothing in an image that is built or committed.
const ContainerTrustDir = "/dev/warren"

// javaMark is there once the node has led the sandbox's Java to its CAs. That makes Java print a line,
// so the node does it only in sandboxes whose TLS it may open, and containers follow suit.
const javaMark = "/dev/warren/java"

const (
	containerBundle = "ca-bundle.pem"
	containerCAs    = "ca.pem"
	containerJava   = "truststore.jks"
	containerApt    = "apt.conf"
	containerWget   = "wgetrc"
)

// NoteJava takes the variables that the node has given a command.
func (t *Trust) NoteJava(env map[string]string) {
	if strings.Contains(env[wire.JavaOptionsVariable], wire.JavaTrustStore) {
		t.markJava.Do(func() { _ = os.WriteFile(javaMark, nil, 0o444) })
	}
}

// HasCAs reports whether the node has given the guest its CAs.
func HasCAs() bool {
	_, err := os.Stat(ownCAs)
	return err == nil
}

// WriteContainerTrust fills dir with a container's own trust stores, with the node's CAs added. read returns a file of the container's.
// The container's files are never changed or covered: a build would keep the change, or fail to replace the file.
func WriteContainerTrust(dir string, read func(path string) []byte) error {
	cas, err := os.ReadFile(ownCAs)
	if err != nil {
		return err
	}
	roots := firstBundle(read)
	if roots == nil {
		roots = firstBundle(func(path string) []byte {
			data, _ := os.ReadFile(path)
			return data
		})
	}
	bundle := withBlock(string(roots), string(cas))
	bundlePath := filepath.Join(ContainerTrustDir, containerBundle)
	files := map[string]string{
		containerBundle: bundle,
		containerCAs:    string(cas),
		containerJava:   string(javaKeyStore([]byte(bundle))),
		containerApt:    `Acquire::https::CAInfo "` + bundlePath + "\";\n",
		containerWget:   string(read("/etc/wgetrc")) + "\nca_certificate = " + bundlePath + "\n",
	}
	// Any user of the container must be able to read them.
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	if err := os.Chmod(dir, 0o755); err != nil {
		return err
	}
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			return err
		}
		if err := os.Chmod(path, 0o644); err != nil {
			return err
		}
	}
	return nil
}

func firstBundle(read func(path string) []byte) []byte {
	for _, path := range bundles {
		if data := read(path); len(data) > 0 {
			return data
		}
	}
	return nil
}

// WithContainerTrust adds to a container's environment the variables that lead programs to those files.
// A variable that the container sets stays as it is, unless it only names the system's bundle and the node opens TLS.
func WithContainerTrust(env []string) []string {
	in := func(name string) string { return filepath.Join(ContainerTrustDir, name) }
	added := map[string]string{
		wire.ExtraCAsVariable: in(containerCAs),
		"APT_CONFIG":          in(containerApt),
		"SYSTEM_WGETRC":       in(containerWget),
	}
	for _, name := range wire.BundleVariables() {
		added[name] = in(containerBundle)
	}
	_, err := os.Stat(javaMark)
	opensTLS := err == nil
	if opensTLS {
		added[wire.JavaOptionsVariable] = "-Djavax.net.ssl.trustStore=" + in(containerJava)
	}
	var all []string
	for _, variable := range env {
		name, value, _ := strings.Cut(variable, "=")
		switch {
		case added[name] == "":
		case name == wire.JavaOptionsVariable:
			variable = name + "=" + added[name] + " " + value
		case opensTLS && slices.Contains(bundles, value):
			variable = name + "=" + in(containerBundle)
		}
		delete(added, name)
		all = append(all, variable)
	}
	for _, name := range slices.Sorted(maps.Keys(added)) {
		all = append(all, name+"="+added[name])
	}
	return all
}
