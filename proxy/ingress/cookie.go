package ingress

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
)

// sealedPrefix begins a cookie that is good only from the client that it was given to. It is also the format's version.
const sealedPrefix = "sealed1."

var errOthersCookie = warren.Errorf(warren.ErrUnauthenticated,
	"this cookie was given to another program or address; open the browser_url again")

// cookieFor returns what a browser is to keep in place of a token.
//
// Browsers send a host's cookies to all its ports, and under localhost those are every server on the visitor's
// machine. No attribute of a cookie prevents that, so there the token is sealed for the browser that asked.
func (p *Proxy) cookieFor(r *http.Request, token string) string {
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: r.Host}).Hostname()), ".")
	if !strings.HasSuffix(host, "."+defaultDomain) {
		return token
	}
	return sealedPrefix + p.cfg.Gate.SealToken(token, p.holder(r))
}

// checkCookie returns the pass that a cookie gives. It also puts the token in the request
// ahead of a sealed cookie, for the node that the request may be relayed to.
func (p *Proxy) checkCookie(r *http.Request, cookie *http.Cookie, site Site) (Pass, error) {
	sealed, isSealed := strings.CutPrefix(cookie.Value, sealedPrefix)
	if !isSealed {
		return p.cfg.Gate.CheckServiceToken(cookie.Value, site)
	}
	token, ok := p.cfg.Gate.UnsealToken(sealed, p.holder(r))
	if !ok {
		return Pass{}, errOthersCookie
	}
	// Only a cookie of this name is kept from the guest, so no other may get the token.
	r.Header["Cookie"] = slices.Insert(r.Header["Cookie"], 0, cookie.Name+"="+token)
	return p.cfg.Gate.CheckServiceToken(token, site)
}

// holder names the host that a request is for, and its client by what no header can forge:
// its user and program if it is on this machine, and otherwise its address.
func (p *Proxy) holder(r *http.Request) string {
	host := strings.ToLower(r.Host)
	client, _ := netip.ParseAddrPort(r.RemoteAddr)
	server, isTCP := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	if isTCP && client.Addr().IsLoopback() {
		if program, found := p.programs.at(client, server.AddrPort()); found {
			return host + " program " + program
		}
	}
	return host + " address " + client.Addr().String()
}
