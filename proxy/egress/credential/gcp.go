package credential

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/jwt"

	"github.com/warren-sandbox/warren"
)

const (
	googleTokenURL = "https://oauth2.googleapis.com/token"
	cloudPlatform  = "https://www.googleapis.com/auth/cloud-platform"
	// renewEarly keeps a token from expiring on its way. It is what Google's own libraries allow.
	renewEarly = 225 * time.Second
)

// parseAccount takes only a service account's key. The other kinds of Google's
// credential files can name files and programs on the node.
func parseAccount(text string, scopes []string) (*jwt.Config, error) {
	var key struct {
		Type  string `json:"type"`
		Email string `json:"client_email"`
		Key   string `json:"private_key"`
		KeyID string `json:"private_key_id"`
		URL   string `json:"token_uri"`
	}
	if json.Unmarshal([]byte(text), &key) != nil || key.Type != "service_account" || key.Email == "" || key.Key == "" {
		return nil, errors.New("it is not the JSON key of a service account")
	}
	key.URL = cmp.Or(key.URL, googleTokenURL)
	if !confidential(key.URL) {
		return nil, errors.New("the key's token_uri is not an https URL")
	}
	if len(scopes) == 0 {
		scopes = []string{cloudPlatform}
	}
	return &jwt.Config{Email: key.Email, PrivateKey: []byte(key.Key), PrivateKeyID: key.KeyID, TokenURL: key.URL, Scopes: scopes}, nil
}

// tokenIn returns the token in an Authorization header. Google's registries take one as a password too.
func tokenIn(login string) string {
	carrier := http.Request{Header: http.Header{"Authorization": {login}}}
	_, password, _ := carrier.BasicAuth()
	if password != "" {
		return password
	}
	_, token, _ := strings.Cut(login, " ")
	return strings.TrimSpace(token)
}

// hasOwnGoogleLogin reports whether a request carries credentials that are not the placeholder,
// such as a downscoped token, an impersonated account's, or a signed URL.
func hasOwnGoogleLogin(r Request) bool {
	for _, login := range r.Header.Values("Authorization") {
		token := tokenIn(login)
		if token != "" && token != placeholder {
			return true
		}
	}
	query := r.URL.Query()
	if query.Has("access_token") && query.Get("access_token") != placeholder {
		return true
	}
	for name := range query {
		if slices.Contains([]string{"x-goog-signature", "x-amz-signature", "googleaccessid"}, strings.ToLower(name)) {
			return true
		}
	}
	return false
}

func (in *Injector) addGCPToken(r Request, auth *warren.GCPAuth, done *Injection) error {
	if hasOwnGoogleLogin(r) {
		done.Rule = ""
		return nil
	}
	text, err := in.resolve(auth.ServiceAccountJSON, r.Target.Host, done)
	done.Sent = nil // The key itself is never sent.
	if err != nil {
		return err
	}
	key := fmt.Sprintf("gcp %x %q", sha256.Sum256([]byte(text)), auth.Scopes)
	f, err := in.cached(r.Context(), key, func(ctx context.Context) (fetched, error) {
		account, err := parseAccount(text, auth.Scopes)
		if err != nil {
			return fetched{}, err
		}
		client := *in.cfg.Client
		client.Transport = contextTransport{ctx, client.Transport}
		token, err := account.TokenSource(context.WithValue(ctx, oauth2.HTTPClient, &client)).Token()
		// A refusal may quote the assertion, which is as good as a token.
		if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
			return fetched{}, fmt.Errorf("the token server answered %d; check the key and the scopes", refused.Response.StatusCode)
		}
		if err != nil {
			return fetched{}, fmt.Errorf("get a token: %.300s", err.Error())
		}
		if token.AccessToken == "" {
			return fetched{}, errors.New("the token server gave no token")
		}
		return fetched{map[string]string{"Authorization": "Bearer " + token.AccessToken}, token.Expiry.Add(-renewEarly)}, nil
	})
	f.setOn(r.Header, done)
	return err
}

// contextTransport gives requests a context, which the library doesn't.
type contextTransport struct {
	ctx  context.Context
	next http.RoundTripper
}

func (w contextTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	return w.next.RoundTrip(r.WithContext(w.ctx))
}
