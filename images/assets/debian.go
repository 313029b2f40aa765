package assets

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

const (
	debianArchive = "http://deb.debian.org/debian"
	debianKeyring = "/usr/share/keyrings/debian-archive-keyring.gpg"
	// debianSuite must be one that carriedKeys sign.
	debianSuite = "bookworm"

	kernelPackagePrefix = "linux-image-"
	// kernelMetapackage depends on the newest build of the kernel.
	kernelMetapackage = kernelPackagePrefix + "6.12-cloud-amd64"
)

var (
	kernelDependency = regexp.MustCompile(`(?m)^Depends:.*?(` + kernelPackagePrefix + `[0-9][a-z0-9.+~-]*)`)
	// inheritedSetting matches the host's apt settings about reaching an
	// archive. Those that would let unsigned packages in are not among them.
	inheritedSetting = regexp.MustCompile(`(?i)^Acquire::(https?::|ForceIPv[46] |Retries |Check-Date |Check-Valid-Until )`)
)

// sources lists Debian's archives at mirror, in the format of sources.list.
func sources(options, mirror string) string {
	return fmt.Sprintf("deb %[1]s%[2]s %[3]s main\ndeb %[1]s%[2]s %[3]s-updates main\ndeb %[1]s%[2]s-security %[3]s-security main\n",
		options, mirror, debianSuite)
}

// writeAptFiles gives apt Debian's sources and keyring, whatever the host runs,
// and the host's own way of reaching the network.
func (s *setup) writeAptFiles(ctx context.Context, dir, extraSettings string) (settingsPath, sourcesPath string, err error) {
	if err := needProgram("apt-config", "apt"); err != nil {
		return "", "", err
	}
	keyring := filepath.Join(dir, "debian.gpg")
	if err := s.writeKeyring(keyring); err != nil {
		return "", "", fmt.Errorf("gather Debian's keys: %w", err)
	}
	host, err := output(exec.CommandContext(ctx, "apt-config", "dump"))
	if err != nil {
		return "", "", err
	}
	settings := `APT::Update::Error-Mode "any";
Acquire::Languages "none";
Acquire::Retries "2";
Acquire::http::Timeout "30";
Dir::Etc::netrc "/etc/apt/auth.conf";
Dir::Etc::netrcparts "/etc/apt/auth.conf.d";
` + extraSettings
	for line := range strings.Lines(host) {
		if inheritedSetting.MatchString(line) && !strings.HasSuffix(line, " \"\";\n") {
			settings += line
		}
	}
	settingsPath, sourcesPath = filepath.Join(dir, "apt.conf"), filepath.Join(dir, "sources.list")
	// Either may hold a password.
	if err := os.WriteFile(settingsPath, []byte(settings), 0o600); err != nil {
		return "", "", err
	}
	list := sources("[arch=amd64 signed-by="+keyring+"] ", s.DebianMirror)
	if err := os.WriteFile(sourcesPath, []byte(list), 0o600); err != nil {
		return "", "", err
	}
	return settingsPath, sourcesPath, nil
}

// fetchKernelPackage downloads the kernel's package, which apt verifies, and
// unpacks it under dir. The host's own apt state is neither read nor changed.
func (s *setup) fetchKernelPackage(ctx context.Context, dir string) (name, root string, err error) {
	for _, sub := range []string{
		"etc/apt/apt.conf.d", "etc/apt/preferences.d", "etc/apt/sources.list.d",
		"var/lib/apt/lists/partial", "var/cache/apt/archives/partial",
	} {
		if err := os.MkdirAll(filepath.Join(dir, sub), 0o755); err != nil {
			return "", "", err
		}
	}
	settings, _, err := s.writeAptFiles(ctx, filepath.Join(dir, "etc/apt"),
		fmt.Sprintf("Dir \"%s\";\nDir::State::status \"/dev/null\";\n", dir))
	if err != nil {
		return "", "", err
	}
	run := func(program string, args ...string) (string, error) {
		cmd := exec.CommandContext(ctx, program, args...)
		cmd.Dir = dir
		cmd.Env = append(cleanEnv(dir), "APT_CONFIG="+settings)
		return output(cmd)
	}
	if _, err := run("apt-get", "-qq", "update"); err != nil {
		return "", "", s.explainUnknownKey(err)
	}
	description, err := run("apt-cache", "show", "--no-all-versions", kernelMetapackage)
	if err != nil {
		return "", "", err
	}
	match := kernelDependency.FindStringSubmatch(description)
	if match == nil {
		return "", "", fmt.Errorf("the package %s names no kernel", kernelMetapackage)
	}
	name = match[1]
	root = filepath.Join(dir, "root")
	if _, err := run("apt-get", "-qq", "download", name); err != nil {
		return "", "", err
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == ".deb" {
			_, err := run("dpkg-deb", "--extract", entry.Name(), root)
			return name, root, err
		}
	}
	return "", "", errors.Join(err, fmt.Errorf("apt-get downloaded no file for %s", name))
}

// cleanEnv passes on only the proxy settings, so that nothing else of the
// host's environment shapes what is built.
func cleanEnv(tmp string) []string {
	env := []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "LC_ALL=C", "TMPDIR=" + tmp}
	for _, name := range []string{"http_proxy", "https_proxy", "no_proxy"} {
		// apt reads only the lower-case names.
		for _, spelling := range []string{name, strings.ToUpper(name)} {
			if value := os.Getenv(spelling); value != "" {
				env = append(env, name+"="+value)
				break
			}
		}
	}
	return env
}

func needProgram(name, debianPackage string) error {
	if _, err := exec.LookPath(name); err != nil {
		return fmt.Errorf("%s is not on PATH; install the package %s", name, debianPackage)
	}
	return nil
}

// output runs cmd. Its error carries the end of what cmd complained of.
func output(cmd *exec.Cmd) (string, error) {
	cmd.WaitDelay = 5 * time.Second
	out, err := cmd.Output()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		lines := bytes.Split(bytes.TrimSpace(exit.Stderr), []byte("\n"))
		tail := bytes.Join(lines[max(0, len(lines)-12):], []byte("\n  "))
		err = fmt.Errorf("%s: %w:\n  %s", filepath.Base(cmd.Path), err, tail)
	}
	return string(out), err
}
