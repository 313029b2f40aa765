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
func sources(options, mirror, suite string) string {
	return fmt.Sprintf("deb %[1]s%[2]s %[3]s main\ndeb %[1]s%[2]s %[3]s-updates main\ndeb %[1]s%[2]s-security %[3]s-security main\n",
		options, mirror, suite)
}

// writeAptFiles gives apt Debian's sources and keyring, whatever the host runs,
// and the host's own way of reaching the network.
func (s *setup) writeAptFiles(ctx context.Context, dir, suite, extraSettings string) (settingsPath, sourcesPath string, err error) {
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
	list := sources("[arch=amd64 signed-by="+keyring+"] ", s.DebianMirror, suite)
	if err := os.WriteFile(sourcesPath, []byte(list), 0o600); err != nil {
		return "", "", err
	}
	return settingsPath, sourcesPath, nil
}

// fetchKernelPackage downloads the kernel's package, and unpacks it under dir.
func (s *setup) fetchKernelPackage(ctx context.Context, dir string) (name, root string, err error) {
	apt, err := s.openApt(ctx, dir, debianSuite)
	if err != nil {
		return "", "", err
	}
	description, err := apt.run(ctx, "apt-cache", "show", "--no-all-versions", kernelMetapackage)
	if err != nil {
		return "", "", err
	}
	match := kernelDependency.FindStringSubmatch(description)
	if match == nil {
		return "", "", fmt.Errorf("the package %s names no kernel", kernelMetapackage)
	}
	root, err = apt.unpack(ctx, match[1])
	return match[1], root, err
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
