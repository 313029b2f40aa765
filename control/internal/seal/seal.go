// Package seal encrypts secrets under a key that is kept outside the catalog.
package seal

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/internal/durable"
)

const formatVersion = 1

// keyFile lists the keys, newest last, so that one can be added while older secrets still open.
type keyFile struct {
	Version int   `json:"version"`
	Keys    []key `json:"keys"`
}

type key struct {
	ID  string `json:"id"`
	Key []byte `json:"key"`
}

// Sealer seals with AES-256-GCM.
type Sealer struct {
	path, newest string
	keys         map[string]cipher.AEAD
	// tagKey is derived from the oldest key.
	tagKey []byte
}

// Open reads the key file at path, and makes it if there is none.
func Open(path string) (*Sealer, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		first := key{ID: rand.Text()[:8], Key: make([]byte, 32)}
		rand.Read(first.Key)
		data, err = json.Marshal(keyFile{formatVersion, []key{first}})
		if err == nil {
			err = durable.WriteFile(path, data, 0o600)
		}
	}
	if err != nil {
		return nil, err
	}
	var file keyFile
	if err := json.Unmarshal(data, &file); err != nil || file.Version == formatVersion && len(file.Keys) == 0 {
		return nil, fmt.Errorf("%s is damaged; restore it from a backup, or remove it and enter the secrets and registry logins again", path)
	}
	if file.Version != formatVersion {
		return nil, warren.Errorf(warren.ErrUnsupported,
			"%s has format version %d, and this Warren reads version %d; use the release that wrote it, or a later one",
			path, file.Version, formatVersion)
	}
	s := &Sealer{path: path, keys: map[string]cipher.AEAD{}}
	for _, k := range file.Keys {
		block, err := aes.NewCipher(k.Key)
		if err == nil {
			s.keys[k.ID], err = cipher.NewGCMWithRandomNonce(block)
		}
		if err != nil {
			return nil, fmt.Errorf("%s is damaged: %w", path, err)
		}
		s.newest = k.ID
	}
	s.tagKey, err = hkdf.Key(sha256.New, file.Keys[0].Key, nil, "tags", sha256.Size)
	return s, err
}

// Seal encrypts a secret, which then opens only for the same purpose.
func (s *Sealer) Seal(secret []byte, purpose string) catalog.Sealed {
	return catalog.Sealed{KeyID: s.newest, Data: s.keys[s.newest].Seal(nil, nil, secret, []byte(purpose))}
}

// Unseal undoes [Sealer.Seal].
func (s *Sealer) Unseal(sealed catalog.Sealed, purpose string) ([]byte, error) {
	aead := s.keys[sealed.KeyID]
	if aead == nil {
		return nil, fmt.Errorf("it was sealed with a key that %s no longer holds", s.path)
	}
	return aead.Open(nil, nil, sealed.Data, []byte(purpose))
}

// Tag returns 256 bits that only a holder of the key file can derive from a text. It is the same for as long as that file is.
func (s *Sealer) Tag(text string) []byte {
	mac := hmac.New(sha256.New, s.tagKey)
	mac.Write([]byte(text))
	return mac.Sum(nil)
}
