package assets

import (
	"bytes"
	"context"
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	debianLibDir = "usr/lib/x86_64-linux-gnu"
	loader       = "ld-linux-x86-64.so.2"
	// toolsLoader is a link to it. A program's own path for it is replaced in place, so this may be no longer.
	toolsLoader = wire.ToolsLib + "/ld.so"
)

// bundle copies programs from Debian's packages to the tools disk, with their libraries, so that they run in any image.
// It only overwrites paths in them. Tools that make room for longer ones, like patchelf, break some Go programs.
type bundle struct {
	// debian has the packages' files, and dir those of the disk.
	debian, dir string
}

// addLoader adds a loader that finds libraries on the tools disk, and reads none of the image's settings.
func (b bundle) addLoader() error {
	data, err := os.ReadFile(filepath.Join(b.debian, debianLibDir, loader))
	if err != nil {
		return err
	}
	for old, replacement := range map[string]string{
		"/lib/x86_64-linux-gnu/": wire.ToolsLib, "/etc/ld.so.cache": "/dev/null", "/etc/ld.so.preload": "/dev/null",
	} {
		// It knows each path's length, so the new one is padded with slashes. After a file's name, those make it name nothing.
		padded := replacement + strings.Repeat("/", len(old)-len(replacement))
		from, to := []byte("\x00"+old+"\x00"), []byte("\x00"+padded+"\x00")
		if !bytes.Contains(data, from) {
			return fmt.Errorf("%s doesn't hold the path %s", loader, old)
		}
		data = bytes.ReplaceAll(data, from, to)
	}
	if err := linkInto(onToolsDisk(b.dir, toolsLoader), loader); err != nil {
		return err
	}
	return os.WriteFile(onToolsDisk(b.dir, wire.ToolsLib+"/"+loader), data, 0o755)
}

func (b bundle) addProgram(guestPath, source string) error {
	path := onToolsDisk(b.dir, guestPath)
	if err := copyInto(path, filepath.Join(b.debian, source), 0o755); err != nil {
		return err
	}
	if err := setLoader(path); err != nil {
		return err
	}
	return b.addLibrariesOf(path)
}

// setLoader has a program use the tools disk's loader, if it uses any.
func setLoader(path string) error {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer f.Close()
	program, err := elf.NewFile(f)
	if err != nil {
		return err
	}
	for _, segment := range program.Progs {
		if segment.Type != elf.PT_INTERP {
			continue
		}
		name := make([]byte, segment.Filesz)
		if len(name) <= len(toolsLoader) {
			return fmt.Errorf("it has no room for the path %s", toolsLoader)
		}
		copy(name, toolsLoader)
		_, err = f.WriteAt(name, int64(segment.Off))
	}
	return err
}

func (b bundle) addLibrariesOf(path string) error {
	f, err := elf.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	names, err := f.ImportedLibraries()
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := b.addLibrary(name); err != nil {
			return err
		}
	}
	return nil
}

func (b bundle) addLibrary(name string) error {
	path := onToolsDisk(b.dir, wire.ToolsLib+"/"+name)
	if _, err := os.Stat(path); err == nil {
		return nil
	}
	if err := copyInto(path, filepath.Join(b.debian, debianLibDir, name), 0o755); err != nil {
		return err
	}
	return b.addLibrariesOf(path)
}

// addLicenses keeps the copyright file of every package that was unpacked.
func (b bundle) addLicenses() error {
	docs := filepath.Join(b.debian, "usr/share/doc")
	packages, err := os.ReadDir(docs)
	if err != nil {
		return err
	}
	for _, p := range packages {
		err := copyInto(filepath.Join(b.dir, "licenses", p.Name()), filepath.Join(docs, p.Name(), "copyright"), 0o644)
		if err != nil && !os.IsNotExist(err) {
			return err
		}
	}
	return nil
}

// runWithLibraries runs a program through the loader in libDir, so that the host's libraries don't matter.
func runWithLibraries(ctx context.Context, libDir string, args ...string) error {
	cmd := exec.CommandContext(ctx, filepath.Join(libDir, loader), append([]string{"--library-path", libDir}, args...)...)
	cmd.Env = cleanEnv(os.TempDir())
	_, err := output(cmd)
	return err
}
