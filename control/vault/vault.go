// Package vault opens what the catalog holds sealed: users' secrets, the opaque values
// of proxy configs, and the keys with which the node speaks to guests and callbacks.
//
// It is implementation, and no part of Warren's Go API.
package vault

import (
	"context"
	"crypto/ed25519"
	"encoding/json"
	"fmt"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/internal/seal"
	"github.com/warren-sandbox/warren/internal/turn"
	"github.com/warren-sandbox/warren/proxy/egress"
	"github.com/warren-sandbox/warren/proxy/egress/credential"
	"github.com/warren-sandbox/warren/proxy/egress/mount"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
	"github.com/warren-sandbox/warren/sandbox"
)

// Vault seals secrets for the catalog, and opens them. To seal is to encrypt under the key in the data directory.
// It is safe for concurrent use.
type Vault struct {
	catalog *catalog.Catalog
	sealer  *seal.Sealer

	// mu guards the node's own keys, which are made or opened when first needed.
	mu        turn.Lock
	authority *egress.Authority
	signerID  string
	signer    ed25519.PrivateKey
}

// New returns a Vault.
func New(cat *catalog.Catalog, sealer *seal.Sealer) *Vault {
	return &Vault{catalog: cat, sealer: sealer}
}

func secretPurpose(user, name string) string { return "secret " + user + " " + name }
func opaquePurpose(user string) string       { return "proxy_config " + user }

// PutSecret stores a secret that has been checked.
func (v *Vault) PutSecret(ctx context.Context, s warren.Secret, value string) error {
	return v.catalog.PutSecret(ctx, catalog.Secret{Secret: s, Value: v.sealer.Seal([]byte(value), secretPurpose(s.CreatedBy, s.Name))})
}

// Secret returns a user's secret, and the hosts that it may go to.
func (v *Vault) Secret(user, name string) (value string, hosts []string, err error) {
	s, err := v.catalog.Secret(user, name)
	if err != nil {
		return "", nil, fmt.Errorf("the sandbox's owner has no secret %s", name)
	}
	plain, err := v.sealer.Unseal(s.Value, secretPurpose(user, name))
	if err != nil {
		return "", nil, fmt.Errorf("secret %s can no longer be unsealed; set it again", name)
	}
	return string(plain), s.Hosts, nil
}

// opaque has a config's opaque values, by [credential.Slot.Key].
func (v *Vault) opaque(user string, sealed catalog.Sealed) (values map[string]string) {
	// One that can't be opened stays empty, and whatever needs it says so.
	if plain, err := v.sealer.Unseal(sealed, opaquePurpose(user)); err == nil {
		_ = json.Unmarshal(plain, &values)
	}
	return values
}

// Reveal returns a sandbox's config with its opaque values.
func (v *Vault) Reveal(sb sandbox.Record) warren.ProxyConfig {
	if sb.ProxyConfig == nil {
		return warren.ProxyConfig{}
	}
	config, values := catalog.CloneProxyConfig(sb.ProxyConfig), v.opaque(sb.CreatedBy, sb.Opaque)
	for slot := range credential.Slots(config) {
		if slot.Type == warren.Opaque {
			slot.Value = values[slot.Key]
		}
	}
	return *config
}

// Conceal gives a sandbox a config that has been checked, and seals its opaque values.
// An empty one keeps what the sandbox had, unless that could then go to a new host.
func (v *Vault) Conceal(sb *sandbox.Record, config *warren.ProxyConfig) error {
	old, before := v.Reveal(*sb), map[string]credential.Slot{}
	for slot := range credential.Slots(&old) {
		if slot.Type == warren.Opaque {
			before[slot.Key] = slot
		}
	}
	config, values := catalog.CloneProxyConfig(config), map[string]string{}
	for slot := range credential.Slots(config) {
		if slot.Type != warren.Opaque {
			continue
		}
		values[slot.Key] = slot.Value
		slot.Value = ""
		if values[slot.Key] != "" {
			continue
		}
		stored, ok := before[slot.Key]
		if !ok || stored.Value == "" {
			return warren.Invalidf(slot.Field+".value", "%s is empty, and no opaque value is stored for it", slot.Key)
		}
		for _, host := range slot.Hosts {
			if !policy.Covers(stored.Hosts, host) {
				return warren.Invalidf(slot.Field+".value", "a stored value is never sent to another host; give %s again to add %s", slot.Key, host)
			}
		}
		values[slot.Key] = stored.Value
	}
	sb.ProxyConfig = config
	sb.Opaque = catalog.Sealed{}
	if len(values) == 0 {
		return nil
	}
	plain, err := json.Marshal(values)
	sb.Opaque = v.sealer.Seal(plain, opaquePurpose(sb.CreatedBy))
	return err
}

// ConcealMounts seals the opaque values of a user's mounts, which have been checked.
func (v *Vault) ConcealMounts(user string, mounts *sandbox.Mounts) error {
	holder := sandbox.Record{CreatedBy: user}
	if err := v.Conceal(&holder, mount.Rules(&mounts.MountConfig)); err != nil {
		return err
	}
	mounts.Auth = mount.AuthOf(*holder.ProxyConfig)
	mounts.Opaque = holder.Opaque
	return nil
}

// RevealMounts returns the credentials of a sandbox's mounts, with their opaque values.
func (v *Vault) RevealMounts(sb sandbox.Record) warren.MountAuth {
	sb.ProxyConfig, sb.Opaque = mount.Rules(&sb.Mounts.MountConfig), sb.Mounts.Opaque
	return mount.AuthOf(v.Reveal(sb))
}
