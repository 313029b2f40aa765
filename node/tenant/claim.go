package tenant

import (
	"bytes"
	"crypto/sha256"

	"golang.org/x/sys/unix"
)

// claimAttribute says which tenant maps a file. As part of the inode it follows the file's
// hard links, and other nodes on the host see it. Only running machines depend on it, so it isn't synced.
const claimAttribute = "user.warren.tenant"

// nobody claims the files that no tenant may map.
const nobody ID = "="

// claim reports whether a file is the tenant's, and makes it so if it is no one's yet.
// On a filesystem that keeps no extended attributes, no file is anyone's.
func (s *Store) claim(id ID, path string) bool {
	// The directory tells apart the users of two nodes that link to the same assets.
	want := sha256.Sum256([]byte(s.cfg.Dir + "\x00" + string(id)))
	err := unix.Lsetxattr(path, claimAttribute, want[:], unix.XATTR_CREATE)
	if err == nil {
		return true
	}
	var found [sha256.Size]byte
	size, err := unix.Lgetxattr(path, claimAttribute, found[:])
	return err == nil && bytes.Equal(found[:size], want[:])
}

// Withhold keeps a file that has no tenant from ever getting one. It is for the files of
// adopted machines, which an earlier release may have started for any number of users.
func (s *Store) Withhold(path string) { s.claim(nobody, path) }
