// Package testenv gives tests the real parts that `make test` prepares, and
// skips, saying why, where they are missing.
package testenv

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warren-sandbox/warren/internal/loopfs"
)

var announce sync.Once

// Skip skips a test that needs something which `make test` provides. Without -v,
// go test hides all that a passing package prints, so it also tells the terminal.
func Skip(t testing.TB, needs string) {
	t.Helper()
	announce.Do(func() {
		if tty, err := os.OpenFile("/dev/tty", os.O_WRONLY, 0); err == nil {
			_, _ = fmt.Fprintf(tty, "%s: skipping tests that need %s; run `sudo make test`\n", filepath.Base(os.Args[0]), needs)
			_ = tty.Close()
		}
	})
	t.Skipf("needs %s; run `sudo make test`", needs)
}

// Root skips the test unless it runs as root.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Skip(t, "root")
	}
}

// Assets returns a directory that `warren setup` has filled.
func Assets(t testing.TB) string {
	t.Helper()
	return need(t, "WARREN_TEST_ASSETS")
}

// Bin returns the directory that holds warren and warren-guest.
func Bin(t testing.TB) string {
	t.Helper()
	return need(t, "WARREN_TEST_BIN")
}

// SDK returns the directory that holds the official SDKs, in venv/ and js/.
func SDK(t testing.TB) string {
	t.Helper()
	return need(t, "WARREN_TEST_SDK")
}

// Engine returns the path of the interpreters' engine. It needs no root.
func Engine(t testing.TB) string {
	t.Helper()
	dir := os.Getenv("WARREN_TEST_ASSETS")
	if dir == "" {
		Skip(t, "WARREN_TEST_ASSETS")
	}
	found, _ := filepath.Glob(filepath.Join(dir, "engines", "*.wasm"))
	if len(found) != 1 {
		t.Fatalf("%s has %d engines, and `warren setup` puts one there", dir, len(found))
	}
	return found[0]
}

// VMM names the driver under test.
func VMM() string { return cmp.Or(os.Getenv("WARREN_TEST_VMM"), "qemu") }

// RootDevice names the root device under test.
func RootDevice() string { return cmp.Or(os.Getenv("WARREN_TEST_ROOT_DEVICE"), "auto") }

func need(t testing.TB, name string) string {
	t.Helper()
	Root(t)
	dir := os.Getenv(name)
	if dir == "" {
		Skip(t, name)
	}
	return dir
}

// eventuallyWait only ends a hang, so it suits a loaded machine that emulates its guests.
const eventuallyWait = 2 * time.Minute

// Eventually waits until cond holds.
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	deadline := time.Now().Add(eventuallyWait)
	for !cond() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// Filesystem returns the top of a new filesystem, which is named data in its parent.
func Filesystem(t testing.TB, kind string, size int64) string {
	t.Helper()
	Assets(t)
	dir := filepath.Join(t.TempDir(), "data")
	unmount, err := loopfs.Mount(dir, kind, size)
	if known, _ := os.ReadFile("/proc/filesystems"); err != nil && kind == "btrfs" && !strings.Contains(string(known), kind) {
		t.Skip("the kernel has no btrfs")
	}
	Must(t, err)
	t.Cleanup(func() { Must(t, unmount()) })
	return dir
}
