package vmm

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func FuzzLastWords(f *testing.F) {
	f.Add("[    1.0] Kernel panic - not syncing\r\n\x1b[2Jmore\n")
	f.Add("old\n" + NotePrefix + "started\n" + wire.FatalPrefix + "no root\n")
	f.Add("a" + strings.Repeat("é", 500) + "\xff\xc2\x9b")
	path := filepath.Join(f.TempDir(), "console")
	f.Fuzz(func(t *testing.T, printed string) {
		testenv.Must(t, os.WriteFile(path, []byte(printed), 0o600))
		if words := Console(path).LastWords(); len(words) > 1<<10 || !utf8.ValidString(words) || strings.ContainsFunc(words, unicode.IsControl) {
			t.Errorf("%q is unfit for a status message", words)
		}
	})
}

func FuzzMappings(f *testing.F) {
	f.Add("7f0000000000-7f0000002000 rw-p 00001000 fe:00 12 /vm/memory (deleted)\n7f2000000000-7f2000001000 rw-p 00000000 fe:00 12 /vm/memory\n")
	f.Add("7f0000000000-7f0000003000 rw-s 00000000 fe:00 12 /vm/memory\n")
	f.Fuzz(func(t *testing.T, maps string) {
		const size = 3 * pageBytes
		found, err := layoutOf(maps, size)
		if err != nil {
			return
		}
		var covered int64
		for _, length := range found.places(0, size) {
			covered += length
		}
		testenv.Equal(t, "the bytes that have a place", covered, size)
	})
}
