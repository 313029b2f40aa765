package control

import (
	"encoding/base64"
	"strings"

	"github.com/warren-sandbox/warren/cluster/catalog"
)

const cookiePurpose = "cookie "

// SealToken is [ingress.Gate]'s.
func (c *Control) SealToken(token, holder string) string {
	sealed := c.sealer.Seal([]byte(token), cookiePurpose+holder)
	return sealed.KeyID + "." + base64.RawURLEncoding.EncodeToString(sealed.Data)
}

// UnsealToken is [ingress.Gate]'s.
func (c *Control) UnsealToken(sealed, holder string) (token string, ok bool) {
	keyID, encoded, _ := strings.Cut(sealed, ".")
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil {
		return "", false
	}
	opened, err := c.sealer.Unseal(catalog.Sealed{KeyID: keyID, Data: data}, cookiePurpose+holder)
	return string(opened), err == nil
}
