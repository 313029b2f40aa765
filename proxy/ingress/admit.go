package ingress

import (
	"net/http"
	"strings"

	"github.com/warren-sandbox/warren"
)

const (
	// ownPaths are the proxy's on every site, and never reach the guest.
	ownPaths = "/_svc/"
	authPath = ownPaths + "auth"

	plainCookie = "warren_service"
	// A browser lets no other host set a cookie with this prefix.
	secureCookie = "__Host-" + plainCookie
	// maxCookies bounds the tokens that one request has checked.
	maxCookies = 8
)

func (v *visit) secure() bool { return strings.HasPrefix(v.origin, "https:") }

func (v *visit) cookieName() string {
	if v.secure() {
		return secureCookie
	}
	return plainCookie
}

// logIn trades a link's token for a cookie that only this host gets, and no script sees.
func (p *Proxy) logIn(w http.ResponseWriter, r *http.Request, v *visit) error {
	if r.URL.Path != authPath {
		return warren.Errorf(warren.ErrNotFound, "paths under %s are Warren's own", ownPaths)
	}
	token := r.URL.Query().Get("token")
	h := w.Header()
	h.Set("Cache-Control", "no-store")
	h.Set("Referrer-Policy", "no-referrer")
	// A page that was opened before could otherwise keep a handle on this window.
	h.Set("Cross-Origin-Opener-Policy", "same-origin")
	pass, err := p.cfg.Gate.CheckServiceToken(token, v.site)
	if err != nil {
		return err
	}
	http.SetCookie(w, &http.Cookie{
		Name: v.cookieName(), Value: p.cookieFor(r, token), Path: "/", Expires: pass.Expires,
		HttpOnly: true, Secure: v.secure(), SameSite: http.SameSiteLaxMode,
	})
	http.Redirect(w, r, "/", http.StatusSeeOther)
	return nil
}

// admit finds the request's pass.
func (p *Proxy) admit(r *http.Request, v *visit) (err error) {
	token := r.Header.Get(warren.ServiceTokenHeader)
	cookies := r.CookiesNamed(v.cookieName())
	switch {
	case v.strip != "" && r.Header.Get("Sec-Fetch-Site") != "":
		return warren.Errorf(warren.ErrForbidden, "this URL is for programs; in a browser, open the browser_url")
	case r.Header.Get("Service-Worker") != "":
		return warren.Errorf(warren.ErrForbidden, "a sandbox can't install a service worker, which would see the token in each later link")
	case token != "":
		v.token = token
		v.pass, err = p.cfg.Gate.CheckServiceToken(token, v.site)
		return err
	case v.strip != "" || len(cookies) == 0:
		return warren.Errorf(warren.ErrUnauthenticated,
			"this service needs a token; send it in %s, or open a browser_url, such as `warren url create` prints",
			warren.ServiceTokenHeader)
	case fromElsewhere(r, v.origin):
		return warren.Errorf(warren.ErrForbidden, "another site's page can link to this service, but can't use it with your cookie")
	}
	// Over plain HTTP, a neighbouring host can add cookies of the same name.
	for _, cookie := range cookies[:min(len(cookies), maxCookies)] {
		if v.pass, err = p.checkCookie(r, cookie, v.site); err == nil {
			break
		}
	}
	return err
}

// fromElsewhere reports whether another origin's page made the request, other than
// by a link. SameSite can't say: all of a domain's sandboxes are one site to it.
func fromElsewhere(r *http.Request, own string) bool {
	if origin := r.Header.Get("Origin"); origin != "" && origin != "null" && !strings.EqualFold(origin, own) {
		return true
	}
	switch r.Header.Get("Sec-Fetch-Site") {
	case "":
		return r.Header.Get("Origin") == "null"
	case "same-origin", "none":
		return false
	}
	return r.Method != http.MethodGet || r.Header.Get("Sec-Fetch-Dest") != "document"
}
