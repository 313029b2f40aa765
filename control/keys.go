package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/internal/seal"
	"github.com/warren-sandbox/warren/control/outbound"
	"github.com/warren-sandbox/warren/internal/durable"
)

// AdminKeyFile holds the key of the user "admin", in the data directory.
const AdminKeyFile = "admin.key"

const systemUser = outbound.SystemUser

var userName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@+-]{0,127}$`)

// Keys makes, checks and revokes API keys.
type Keys struct {
	catalog *catalog.Catalog
	cluster *cluster.Cluster
	sealer  *seal.Sealer
	tasks   *tasks
	dir     string
	log     *slog.Logger

	auditor *auditor

	// revoking holds the ids of the keys whose revocations wait for a quorum.
	revoking sync.Map
}

// hashKey needs no salt or stretching, because a key is 256 random bits.
func hashKey(secret string) string {
	sum := sha256.Sum256([]byte(secret))
	return hex.EncodeToString(sum[:])
}

// Authenticate finds who holds a key.
func (ks *Keys) Authenticate(secret string) (Caller, error) {
	if secret == "" {
		return Caller{}, warren.Errorf(warren.ErrUnauthenticated, "the request has no API key; send one in the X-Api-Key header")
	}
	key, err := ks.catalog.KeyHashed(hashKey(warren.KeyFromE2B(secret)))
	if err != nil || ks.revoked(key.ID) {
		return Caller{}, warren.Errorf(warren.ErrUnauthenticated,
			"the API key is unknown or revoked; an admin can make one with `warren key create`")
	}
	return holderOf(key), nil
}

func holderOf(key catalog.Key) Caller {
	return Caller{User: key.User, Role: key.Role, NoApprove: key.NoApprove, KeyID: key.ID}
}

// Delegate returns a token that stands for the caller's key, for one purpose, until that is revoked.
func (ks *Keys) Delegate(caller Caller, purpose string) string {
	return caller.KeyID + "." + hex.EncodeToString(ks.sealer.Tag("key "+caller.KeyID+" "+purpose))
}

// Redeem finds whose key a token stands for.
func (ks *Keys) Redeem(token, purpose string) (Caller, error) {
	id, _, _ := strings.Cut(token, ".")
	key, err := ks.catalog.Key(id)
	if err != nil || ks.revoked(id) || !sameSecret(token, ks.Delegate(holderOf(key), purpose)) {
		return Caller{}, warren.Errorf(warren.ErrUnauthenticated, "the token is missing or wrong, or the key that made it has been revoked")
	}
	return holderOf(key), nil
}

// ensureAdminKey makes a key whenever its file is missing, which is also how
// root gets back in after losing it.
func (ks *Keys) ensureAdminKey(ctx context.Context) error {
	path := filepath.Join(ks.dir, AdminKeyFile)
	stored, err := os.ReadFile(path)
	// A catalog that was restored may be from before the key.
	forgotten := ks.cluster.RestoredFromBackup() && !ks.valid(strings.TrimSpace(string(stored)))
	if !errors.Is(err, fs.ErrNotExist) && len(ks.catalog.Keys()) > 0 && !forgotten {
		return err
	}
	key, err := ks.makeKey(ctx, Caller{}, warren.Key{User: "admin", Role: warren.RoleAdmin, Node: ks.catalog.Self()})
	if err != nil {
		return err
	}
	return durable.WriteFile(path, []byte(key.Secret+"\n"), 0o600)
}

// Create makes a key, and returns its secret for the only time.
func (ks *Keys) Create(ctx context.Context, caller Caller, user string, role warren.Role, noApprove bool) (warren.Key, error) {
	role = cmp.Or(role, warren.RoleMember)
	switch {
	case !caller.admin():
		return warren.Key{}, warren.Errorf(warren.ErrForbidden, "only an admin can create keys")
	case caller.NoApprove && !noApprove:
		return warren.Key{}, warren.Errorf(warren.ErrForbidden, "a key that can't approve makes only keys that can't; set no_approve")
	case !userName.MatchString(user) || user == systemUser:
		return warren.Key{}, warren.Invalidf("user",
			"a user's name has 1 to 128 letters, digits and . _ @ + -, starts with a letter or digit, and is not %q", systemUser)
	case role != warren.RoleMember && role != warren.RoleAdmin:
		return warren.Key{}, warren.Invalidf("role", "role must be %s or %s, not %.40q", warren.RoleMember, warren.RoleAdmin, role)
	case ks.catalog.Holdings(user).Keys >= maxKeys:
		return warren.Key{}, errTooMany(maxKeys, "keys")
	}
	return ks.makeKey(ctx, caller, warren.Key{User: user, Role: role, NoApprove: noApprove})
}

func (ks *Keys) makeKey(ctx context.Context, caller Caller, key warren.Key) (warren.Key, error) {
	secret := "wrn_" + strings.ToLower(rand.Text()+rand.Text())
	key.ID, key.CreatedAt = uuid.NewString(), time.Now().UTC()
	record := catalog.Key{Key: key, Hash: hashKey(secret), NamedInLinks: ks.catalog.Version() >= keyedLinksVersion}
	if err := ks.catalog.CreateKey(ctx, record); err != nil {
		return warren.Key{}, err
	}
	ks.auditor.record(caller, warren.Event{Type: "key.created", User: key.User, KeyID: key.ID, Message: string(key.Role)})
	key.Secret = secret
	return key, nil
}

// hasKey reports whether a user exists, which is so while they have a key.
func hasKey(cat *catalog.Catalog, user string) bool {
	return len(cat.KeysOf(user)) > 0
}

// List lists the caller's keys, or for an admin everyone's.
func (ks *Keys) List(caller Caller) (keys []warren.Key) {
	for _, key := range ks.catalog.Keys() {
		if caller.admin() || key.User == caller.User {
			keys = append(keys, key.Key)
		}
	}
	return keys
}

// valid reports whether a secret is that of a key which has not been revoked.
func (ks *Keys) valid(secret string) bool {
	_, err := ks.Authenticate(secret)
	return err == nil
}
