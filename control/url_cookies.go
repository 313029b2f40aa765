package control

import (
	"encoding/base64"
	"strings"

	"github.com/warren-sandbox/warren/cluster/catalog"
)

const cookiePurpose = "cookie "

// SealToken encrypts a token for a cookie, so that it opens only for the same holder.
func (in *Ingress) SealToken(token, holder string) string {
	sealed := in.sealer.Seal([]byte(token), cookiePurpose+holder)
	return sealed.KeyID + "." + base64.RawURLEncoding.EncodeToString(sealed.Data)
}

// UnsealToken undoes [Ingress.SealToken], on any node.
func (in *Ingress) UnsealToken(sealed, holder string) (token string, ok bool) {
	keyID, encoded, _ := strings.Cut(sealed, ".")
	data, err := base64.RawURLEncoding.DecodeString(encoded)
	if err != nil {
		return "", false
	}
	opened, err := in.sealer.Unseal(catalog.Sealed{KeyID: keyID, Data: data}, cookiePurpose+holder)
	return string(opened), err == nil
}
