package trial

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestTheEndOfAConsoleOutlivesItsMachine(t *testing.T) {
	dir := t.TempDir()
	machine := filepath.Join(dir, "templates", "a")
	testenv.Must(t, os.MkdirAll(machine, 0o700))
	end := strings.Repeat(".", consoleBytes-len("Kernel panic")) + "Kernel panic"
	testenv.Must(t, os.WriteFile(filepath.Join(machine, "console.log"), []byte("too early"+end), 0o600))

	c := watchConsoles(dir)
	testenv.Eventually(t, "the console is open", func() bool {
		descriptors, _ := filepath.Glob("/proc/self/fd/*")
		for _, descriptor := range descriptors {
			target, _ := os.Readlink(descriptor)
			if strings.HasSuffix(target, "templates/a/console.log") {
				return true
			}
		}
		return false
	})
	testenv.Must(t, os.RemoveAll(machine))
	testenv.Equal(t, "the report has its end", c.close()["templates/a"] == end, true)
}
