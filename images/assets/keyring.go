package assets

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
)

// carriedKeys are the public keys that sign debianSuite and toolsSuite, as the package debian-archive-keyring
// has them. A host's copy of that package can be older than the suite, as Ubuntu 22.04's is.
// Debian signs a suite with its own keys and later with its successor's, so both are here.
//
//go:embed keys/*.gpg
var carriedKeys embed.FS

// withdrawnKeyring is where that package keeps, beside its keyring, the keys that Debian no longer trusts.
const withdrawnKeyring = "debian-archive-removed-keys.gpg"

// unknownKey matches what apt says, with gpgv or with sqv, of a signature by a key that it wasn't given.
var unknownKey = regexp.MustCompile(`NO_PUBKEY|Missing key`)

// writeKeyring writes the keys that the archive may be signed with: the host's, if it has any, and
// the carried ones. So an upgrade of the host's package adds a key, or withdraws one, with no new Warren.
func (s *setup) writeKeyring(path string) error {
	keyring, err := readIfPresent(s.keyring)
	if err != nil {
		return err
	}
	withdrawn, err := readIfPresent(filepath.Join(filepath.Dir(s.keyring), withdrawnKeyring))
	if err != nil {
		return err
	}
	files, err := carriedKeys.ReadDir("keys")
	if err != nil {
		return err
	}
	for _, file := range files {
		key, err := carriedKeys.ReadFile("keys/" + file.Name())
		if err != nil {
			return err
		}
		if !holdsKey(keyring, key) && !holdsKey(withdrawn, key) {
			keyring = append(keyring, key...)
		}
	}
	if err := os.WriteFile(path, keyring, 0o644); err != nil {
		return err
	}
	// apt verifies as a user of its own, whatever the umask.
	return os.Chmod(path, 0o644)
}

// holdsKey looks for the key's time of creation and the first of its public numbers. Those follow
// the first packet's header, and stay the same whatever signatures a copy has gathered.
func holdsKey(keyring, key []byte) bool {
	const afterHeader, length = 3, 48
	return bytes.Contains(keyring, key[afterHeader:afterHeader+length])
}

func readIfPresent(path string) ([]byte, error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// explainUnknownKey adds the way out to an error of apt's about a key.
func (s *setup) explainUnknownKey(err error) error {
	if err == nil || !unknownKey.MatchString(err.Error()) {
		return err
	}
	return fmt.Errorf("%w\nThe archive is signed by a key that is neither in Warren nor in %s; "+
		"upgrade Warren, or the package debian-archive-keyring", err, s.keyring)
}
