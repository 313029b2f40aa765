package seal_test

import (
	"encoding/base64"
	"os"
	"path/filepath"
	"testing"

	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/internal/seal"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestFormatVersion1OpensForItsPurposeAlone(t *testing.T) {
	path := filepath.Join(t.TempDir(), "seal.key")
	testenv.Must(t, os.WriteFile(path, []byte(`{"version":1,"keys":[{"id":"old","key":"AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA="}]}`), 0o600))
	s, err := seal.Open(path)
	testenv.Must(t, err)
	data, _ := base64.StdEncoding.DecodeString("BwcHBwcHBwcHBwcHDq3LuQ1SIHufNNnTXxsF9T6mtKt/SA==")
	for _, sealed := range []catalog.Sealed{{KeyID: "old", Data: data}, s.Seal([]byte("secret"), "registry 1")} {
		secret, err := s.Unseal(sealed, "registry 1")
		testenv.Must(t, err)
		testenv.Equal(t, "the secret", string(secret), "secret")
		_, err = s.Unseal(sealed, "registry 2")
		testenv.Fails(t, err, nil, "authentication failed")
	}

	other, err := seal.Open(path + ".new")
	testenv.Must(t, err)
	_, err = other.Unseal(catalog.Sealed{KeyID: "old", Data: data}, "registry 1")
	testenv.Fails(t, err, nil, "no longer holds")
}
