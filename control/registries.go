package control

import (
	"cmp"
	"context"
	"encoding/json"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/internal/seal"
	"github.com/warren-sandbox/warren/control/outbound"
	"github.com/warren-sandbox/warren/images"
)

// maxLoginBytes leaves room for a cloud's key file as the password.
const maxLoginBytes = 32 << 10

// Registries stores users' logins to image registries.
type Registries struct {
	catalog *catalog.Catalog
	sealer  *seal.Sealer
}

// RegistrySettings describe a registry login. In an update, nil leaves a value as it is.
type RegistrySettings struct {
	Name     *string `json:"name"`
	URL      *string `json:"url"`
	Username *string `json:"username"`
	Password *string `json:"password"`
}

// login is what a registry's record seals.
type login struct {
	Username string `json:"username"`
	Password string `json:"password"`
}

// Create stores a login, which only the caller can use.
func (rs *Registries) Create(ctx context.Context, caller Caller, s RegistrySettings) (warren.Registry, error) {
	if rs.catalog.Holdings(caller.User).Registries >= maxRegistries {
		return warren.Registry{}, errTooMany(maxRegistries, "registry logins")
	}
	now := time.Now().UTC()
	r := catalog.Registry{
		Registry: warren.Registry{ID: uuid.NewString(), CreatedAt: now, UpdatedAt: now, CreatedBy: caller.User, UpdatedBy: caller.User},
	}
	if err := rs.apply(s, &r); err != nil {
		return warren.Registry{}, err
	}
	return r.Registry, rs.catalog.CreateRegistry(ctx, r)
}

func (rs *Registries) apply(s RegistrySettings, r *catalog.Registry) error {
	oldHost, _ := images.RegistryHost(r.URL)
	set(&r.Name, s.Name)
	set(&r.URL, s.URL)
	if err := checkName(r.Name); err != nil {
		return err
	}
	host, err := images.RegistryHost(r.URL)
	if err != nil || len(r.URL) > 2048 {
		return warren.Invalidf("url", "url must be a registry's host or URL with no login in it, like registry.example.com:5000")
	}
	if oldHost != "" && host != oldHost && s.Password == nil {
		return warren.Invalidf("password", "a stored password is never sent to another host; give the password with the new url")
	}
	var l login
	if oldHost != "" && (s.Username == nil || s.Password == nil) {
		l, err = rs.unsealLogin(*r)
		if err != nil {
			return err
		}
	}
	set(&l.Username, s.Username)
	set(&l.Password, s.Password)
	switch {
	case l.Username == "" || strings.Contains(l.Username, ":"):
		return warren.Invalidf("username", "username is missing, or has a \":\"")
	case l.Password == "" || len(l.Username)+len(l.Password) > maxLoginBytes:
		return warren.Invalidf("password", "password is missing, or the login is over %d KiB", maxLoginBytes>>10)
	}
	plain, err := json.Marshal(l)
	r.Login = rs.sealer.Seal(plain, "registry "+r.ID)
	return err
}

func (rs *Registries) unsealLogin(r catalog.Registry) (l login, err error) {
	plain, err := rs.sealer.Unseal(r.Login, "registry "+r.ID)
	if err != nil {
		return l, warren.Errorf(warren.ErrConflict,
			"the login of registry %q can't be opened: %w; set its username and password again", r.Name, err)
	}
	return l, json.Unmarshal(plain, &l)
}

// onlyAdmin reports whether a user has keys, and all are admin keys. A snapshot
// doesn't record which key made it, so one member key makes the user a member here.
func (rs *Registries) onlyAdmin(user string) bool {
	admin := false
	for _, key := range rs.catalog.Keys() {
		if key.User != user {
			continue
		}
		if key.Role != warren.RoleAdmin {
			return false
		}
		admin = true
	}
	return admin
}

// loginFor returns the rights with which a snapshot's image is pulled: its creator's, and the login that it names.
func (rs *Registries) loginFor(s catalog.Snapshot) (*images.Credentials, error) {
	admin := rs.onlyAdmin(s.CreatedBy)
	if s.RegistryID == "" {
		return &images.Credentials{Admin: admin}, nil
	}
	r, err := rs.find(Caller{User: s.CreatedBy}, s.RegistryID)
	if err != nil {
		return nil, warren.Invalidf("registry_id", "%w", err)
	}
	host, hostErr := images.RegistryHost(r.URL)
	imageHost, refErr := images.CheckRef(s.DockerImage)
	l, err := rs.unsealLogin(r)
	if err := cmp.Or(hostErr, refErr, err); err != nil {
		return nil, err
	}
	if !strings.EqualFold(host, imageHost) {
		return nil, warren.Invalidf("registry_id", "registry %q is a login to %s, and the image is on %s", r.Name, host, imageHost)
	}
	return &images.Credentials{Host: host, Username: l.Username, Password: l.Password, Admin: admin}, nil
}

func (rs *Registries) find(caller Caller, ref string) (catalog.Registry, error) {
	r, err := rs.catalog.RegistryNamed(caller.User, ref)
	if IsID(ref) {
		r, err = rs.catalog.Registry(strings.ToLower(ref))
	}
	if err != nil || r.CreatedBy != caller.User {
		return catalog.Registry{}, warren.Errorf(warren.ErrNotFound, "you have no registry %.140q", ref)
	}
	return r, nil
}

// Get finds one of the caller's registries by its name or id.
func (rs *Registries) Get(caller Caller, ref string) (warren.Registry, error) {
	r, err := rs.find(caller, ref)
	return r.Registry, err
}

// List lists the caller's registries.
func (rs *Registries) List(caller Caller) (list []warren.Registry) {
	for _, r := range rs.catalog.Registries() {
		if r.CreatedBy == caller.User {
			list = append(list, r.Registry)
		}
	}
	return list
}

// Update changes a registry.
func (rs *Registries) Update(ctx context.Context, caller Caller, ref string, s RegistrySettings) (warren.Registry, error) {
	r, err := rs.find(caller, ref)
	if err == nil {
		r, err = rs.catalog.UpdateRegistry(ctx, r.ID, func(r *catalog.Registry) error { return rs.apply(s, r) })
	}
	return r.Registry, err
}

// Delete removes a login. The snapshots that were pulled with it stay.
func (rs *Registries) Delete(ctx context.Context, caller Caller, ref string) error {
	r, err := rs.find(caller, ref)
	if err != nil {
		return err
	}
	return rs.catalog.DeleteRegistry(ctx, r.ID)
}

// Logins returns what finds the registry login that a snapshot names. A node needs
// it before there are any [Services].
func Logins(cat *catalog.Catalog, dir string) (func(catalog.Snapshot) (*images.Credentials, error), error) {
	sealer, err := seal.Open(filepath.Join(dir, outbound.SealKeyFile))
	return (&Registries{catalog: cat, sealer: sealer}).loginFor, err
}
