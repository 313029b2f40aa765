package control

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/internal/seal"
	"github.com/warren-sandbox/warren/internal/testenv"
)

const testSealKey = "testdata/seal-v1.json"

func backupV1(t testing.TB) []byte {
	backup, err := os.ReadFile("testdata/backup-v1")
	testenv.Must(t, err)
	return backup
}

func TestABackupOfVersion1IsRestoredWithItsSecretsAndANewerOneIsRefused(t *testing.T) {
	exported, _, err := OpenBackup(backupV1(t), testSealKey)
	testenv.Must(t, err)
	dir := filepath.Join(t.TempDir(), "catalog")
	_, err = catalog.Rebuild(dir, "n", exported)
	testenv.Must(t, err)
	cat, err := catalog.Open(t.Context(), catalog.Config{Dir: dir})
	testenv.Must(t, err)
	defer cat.Close()
	sealer, err := seal.Open(testSealKey)
	testenv.Must(t, err)
	registry, err := cat.RegistryNamed("u", "work")
	testenv.Must(t, err)
	got, err := (&Registries{sealer: sealer}).unsealLogin(registry)
	testenv.Must(t, err)
	testenv.Equal(t, "the login", got, login{"robot", "password"})

	_, _, err = OpenBackup(bytes.Replace(backupV1(t), []byte(`"version":1`), []byte(`"version":2`), 1), testSealKey)
	testenv.Fails(t, err, nil, "format version 2")
}

func FuzzBackup(f *testing.F) {
	genuine := backupV1(f)
	f.Add(genuine)
	f.Add(genuine[:bytes.IndexByte(genuine, '\n')+3])
	f.Fuzz(func(t *testing.T, backup []byte) {
		_, _, err := OpenBackup(backup, testSealKey)
		testenv.Equal(t, "it opens", err == nil, bytes.Equal(backup, genuine))
	})
}
