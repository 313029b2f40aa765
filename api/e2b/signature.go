package e2b

import (
	"cmp"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/warren-sandbox/warren/control"
)

// signedURL is what a URL that stands in for an access token says.
type signedURL struct {
	path, operation, user string
	// expiration is in Unix seconds, and empty for never.
	expiration string
	signature  string
}

func parseSignedURL(method string, query url.Values) signedURL {
	u := signedURL{
		path: query.Get("path"), operation: "read", user: query.Get("username"), expiration: query.Get("signature_expiration"),
		// A plus sign that nobody escaped arrives as a space.
		signature: strings.ReplaceAll(query.Get("signature"), " ", "+"),
	}
	if method == http.MethodPost {
		u.operation = "write"
	}
	return u
}

func (u signedURL) sign(token string) string {
	parts := []string{u.path, u.operation, u.user, token}
	if u.expiration != "" {
		parts = append(parts, u.expiration)
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, ":")))
	return "v1_" + base64.RawStdEncoding.EncodeToString(sum[:])
}

func (u signedURL) isSignedWith(token string) bool {
	return subtle.ConstantTimeCompare([]byte(u.sign(token)), []byte(u.signature)) == 1
}

func (u signedURL) check(now time.Time) error {
	expires, err := strconv.ParseInt(cmp.Or(u.expiration, "0"), 10, 64)
	switch {
	// Colons separate what is signed, so a path could otherwise pass part of itself off as the rest.
	case err != nil || len(u.path) > maxPathBytes || len(u.user) > maxUserBytes || strings.Contains(u.user, ":"):
		return fail(http.StatusUnauthorized, "the signed URL is malformed")
	case u.expiration != "" && now.Unix() > expires:
		return fail(http.StatusUnauthorized, "signature is already expired")
	}
	return nil
}

// admitSigned finds the sandbox whose token has signed a URL.
func (s *Server) admitSigned(w http.ResponseWriter, r *http.Request, to destination) (control.Admission, error) {
	// A page of any site may use one, as it has no cookie behind it.
	w.Header().Set("Access-Control-Allow-Origin", "*")
	u := parseSignedURL(r.Method, r.URL.Query())
	if err := u.check(time.Now()); err != nil {
		return control.Admission{}, err
	}
	if to.sandbox == "" {
		// Anyone can ask for this search, so it gets one processor at most.
		if err := s.searches.Acquire(r.Context(), 1); err != nil {
			return control.Admission{}, err
		}
		defer s.searches.Release(1)
	}
	admitted, found := s.Control.Addresses.AdmitSigned(to.sandbox, u.isSignedWith)
	if !found {
		return admitted, fail(http.StatusUnauthorized, "invalid signature: it is wrong or revoked, or its sandbox is gone")
	}
	return admitted, nil
}
