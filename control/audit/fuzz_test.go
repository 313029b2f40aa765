package audit

import (
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func FuzzCursor(f *testing.F) {
	f.Add("17~b~+3~a~-4")
	f.Add("1~a")
	f.Fuzz(func(t *testing.T, text string) {
		if c, ok := ParseCursor(text); ok {
			again, ok := ParseCursor(c.String())
			testenv.Equal(t, "the cursor, written again", []any{again, ok}, []any{c, true})
		}
	})
}
