package script

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func FuzzStateFile(f *testing.F) {
	const sum = "df69df979e3f198f525f0c6bad54df74c408a4c43954fd05ce2b0f3dfa3eb085"
	genuine, err := os.ReadFile("testdata/saved-v1")
	testenv.Must(f, err)
	f.Add(genuine)
	f.Add([]byte("\x00\x00\x00\x00\x0f\xff\xff\xff"))
	path := filepath.Join(f.TempDir(), "state")
	f.Fuzz(func(t *testing.T, data []byte) {
		testenv.Must(t, os.WriteFile(path, data, 0o600))
		file, err := os.Open(path)
		testenv.Must(t, err)
		defer file.Close()
		testenv.Allocates(t, len(data), func() { _, err = verify(file, sum) })
		testenv.Equal(t, "it opens", err == nil, bytes.Equal(data, genuine))
	})
}
