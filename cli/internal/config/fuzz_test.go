package config_test

import (
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func FuzzConfig(f *testing.F) {
	f.Add("listen: &a x\ndata-dir: *a\nverbose: yes\nwait: 5s\nmirror:\n  - a=b\ninsecure: [a, b]\ndefault-cpus: 2\n")
	f.Add("\ufeff---\nlisten: a\n---\nlistn: |\n b\n")
	f.Add("mirror: &m [*m]\n")
	f.Fuzz(func(t *testing.T, file string) {
		s, err := apply(t, file, "--listen", "typed")
		if testenv.Equal(t, "what the command line set", s.listen, "typed"); err != nil {
			testenv.Fails(t, err, warren.ErrInvalid)
		}
	})
}
