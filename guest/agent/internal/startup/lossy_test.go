package startup

import (
	"io"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestASlowConsoleLosesTheOldestOutputAndSaysSo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, console := io.Pipe()
		w := &lossyWriter{to: console}
		_, _ = io.WriteString(w, "first")
		synctest.Wait()
		kept := strings.Repeat("k", maxBacklog)
		_, _ = io.WriteString(w, "lost"+kept)
		want := "first\nwarren: 4 bytes are left out, because they came faster than the console takes them\n" + kept
		got := make([]byte, len(want))
		_, err := io.ReadFull(r, got)
		testenv.Must(t, err)
		testenv.Equal(t, "the console", string(got), want)
	})
}
