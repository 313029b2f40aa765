package api

import (
	"cmp"
	"errors"
	"math"
	"net/http"
	"net/url"
	"strconv"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/dataplane"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/proxy/ingress"
)

const downloadPath = "/v1/download"

var serviceListing = listing[warren.Service]{
	facts: func(s warren.Service) facts {
		return facts{id: strconv.Itoa(s.Port) + " " + s.CreatedBy, createdAt: s.CreatedAt}
	},
}

func (s *server) newIngress() *ingress.Proxy {
	public, _ := url.Parse(s.PublicURL)
	return ingress.New(ingress.Config{
		Gate:    cmp.Or[ingress.Gate](s.Ingress, s.Control.Ingress),
		APIHost: public.Host,
		Domain:  s.ServiceDomain,
		Base:    s.base,
		Reach:   s.visit,
		Closing: s.Closing,
		Refuse:  refuseServiceRequest,
	})
}

func refuseServiceRequest(w http.ResponseWriter, err error) {
	if _, ok := errors.AsType[ingress.Unreachable](err); ok {
		reply.Typed(w, http.StatusBadGateway, "ConnectionError", err.Error())
		return
	}
	reply.Error(w, err)
}

func (s *server) createServiceURL(w http.ResponseWriter, r *http.Request, caller control.Caller, sb warren.Sandbox) error {
	var req struct {
		control.NewServiceToken
		Access       unsupported `json:"access"`
		EmbedOrigins unsupported `json:"embed_origins"`
	}
	if err := decodeRefusing(w, r, &req); err != nil {
		return err
	}
	token, expires, err := s.Control.URLs.ServiceToken(r.Context(), caller, sb.ID, req.NewServiceToken)
	if err != nil {
		return err
	}
	made := warren.ServiceURL{Token: token, ExpiresAt: expires}
	made.URL, made.BrowserURL = s.ingress.URLs(r, ingress.Site{Sandbox: sb.ID, Port: uint16(req.Port)}, token)
	w.Header().Set("Cache-Control", "no-store")
	return answer(w, http.StatusOK, made, nil)
}

func (s *server) listServices(w http.ResponseWriter, r *http.Request, caller control.Caller, sb warren.Sandbox) error {
	return serviceListing.serve(w, r, caller.User, func(bool) ([]warren.Service, error) { return s.Control.URLs.ListServices(caller, sb.ID) })
}

func (s *server) revokeURLs(w http.ResponseWriter, r *http.Request, caller control.Caller, sb warren.Sandbox) error {
	q, err := reply.Query(r, "port")
	if err != nil {
		return err
	}
	if q.Has("port") && q.Get("port") == "" {
		return reply.InQuery(warren.Invalidf("port", "port is empty; give one, or leave it out to revoke every URL"))
	}
	port, err := number(q, "port", 1, math.MaxUint16, 0)
	if err != nil {
		return err
	}
	return done(w, s.Control.URLs.Revoke(r.Context(), caller, sb.ID, int(port)))
}

func (s *server) createDownloadURL(w http.ResponseWriter, r *http.Request, caller control.Caller, sb warren.Sandbox) error {
	var req struct {
		control.NewDownload
		CSPSandbox       *bool       `json:"csp_sandbox"`
		CSPSandboxFlags  unsupported `json:"csp_sandbox_flags"`
		CSPSourceBundles unsupported `json:"csp_source_bundles"`
	}
	if err := decodeRefusing(w, r, &req); err != nil {
		return err
	}
	if isFalse(req.CSPSandbox) {
		return refuse("csp_sandbox")
	}
	token, expires, err := s.Control.URLs.DownloadToken(r.Context(), caller, sb.ID, req.NewDownload)
	w.Header().Set("Cache-Control", "no-store")
	return answer(w, http.StatusOK, warren.DownloadURL{
		URL:       s.base(r) + downloadPath + "?token=" + token,
		Token:     token,
		ExpiresAt: expires,
	}, err)
}

// linkedDownloads serves download links, whose token is their only credential.
func (s *server) linkedDownloads() http.Handler {
	downloads := dataplane.Downloads(func(r *http.Request) (dataplane.Target, error) {
		d, err := s.Control.Downloads.Open(r.Context(), r.URL.Query().Get("token"))
		return dataplane.Target{
			Guest:   d.Guest,
			Run:     d.Run,
			Release: d.Release,
			File:    dataplane.File{Path: d.Path, ContentType: d.ContentType, Inline: d.Inline},
		}, err
	}, s.Closing, s.Log)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, check, err := s.Control.Downloads.Check(r.URL.Query().Get("token"))
		if err != nil {
			reply.Error(w, err)
			return
		}
		s.visit(w, r, id, check, downloads.ServeHTTP)
	})
}
