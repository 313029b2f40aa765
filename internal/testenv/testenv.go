// Package testenv gives tests the real parts that `make test` prepares, and
// skips, saying why, where they are missing.
package testenv

import (
	"cmp"
	"os"
	"testing"
	"time"
)

// Root skips the test unless it runs as root.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("needs root; run `sudo make test`")
	}
}

// Assets returns a directory that `warren setup` has filled.
func Assets(t testing.TB) string { t.Helper(); return need(t, "WARREN_TEST_ASSETS") }

// Bin returns the directory that holds warren and warren-guest.
func Bin(t testing.TB) string { t.Helper(); return need(t, "WARREN_TEST_BIN") }

// SDK returns the directory that holds the official SDKs, in venv/ and js/.
func SDK(t testing.TB) string { t.Helper(); return need(t, "WARREN_TEST_SDK") }

// VMM names the driver under test.
func VMM() string { return cmp.Or(os.Getenv("WARREN_TEST_VMM"), "qemu") }

func need(t testing.TB, name string) string {
	t.Helper()
	Root(t)
	dir := os.Getenv(name)
	if dir == "" {
		t.Skipf("boots real VMs, and %s is not set; run `sudo make test`", name)
	}
	return dir
}

// patience only ends a hang, so it suits a loaded machine that emulates its guests.
const patience = 2 * time.Minute

// Eventually waits until cond holds.
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !cond(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
