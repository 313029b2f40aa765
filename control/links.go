package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"math"
	"mime"
	"net"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/proxy/ingress"
	"github.com/warren-sandbox/warren/sandbox"
)

const (
	defaultServiceSeconds = 600
	maxServiceSeconds     = 24 * 3600
	maxLinks              = 64
	// dialWait is how long a guest that is awake has to connect to one of its ports.
	dialWait = time.Minute
)

// NewServiceToken is what a service URL is made with.
type NewServiceToken struct {
	Port             int  `json:"port"`
	ExpiresInSeconds *int `json:"expires_in_seconds"`
	PreserveHost     bool `json:"preserve_host"`
}

// ServiceToken returns a token for one port of a sandbox, and when it expires.
func (c *Control) ServiceToken(ctx context.Context, caller Caller, ref string, n NewServiceToken) (string, time.Time, error) {
	seconds := *cmp.Or(n.ExpiresInSeconds, new(defaultServiceSeconds))
	switch {
	case n.Port < 1 || n.Port > math.MaxUint16:
		return "", time.Time{}, warren.Invalidf("port", "port must be from 1 to %d", math.MaxUint16)
	case seconds < 1 || seconds > maxServiceSeconds:
		return "", time.Time{}, warren.Invalidf("expires_in_seconds", "expires_in_seconds must be from 1 to %d", maxServiceSeconds)
	}
	said := claims{Port: n.Port, KeepHost: n.PreserveHost}
	said.Audience, said.ExpiresAt = jwt.ClaimStrings{forService}, expiry(seconds)
	token, err := c.issue(ctx, caller, ref, said)
	return token, said.ExpiresAt.Time, err
}

// expiry rounds up, since a token counts in whole seconds.
func expiry(seconds int) *jwt.NumericDate {
	return jwt.NewNumericDate(time.Now().UTC().Add(time.Duration(seconds+1)*time.Second - 1))
}

// issue signs a token on the caller's link to the port that it names.
func (c *Control) issue(ctx context.Context, caller Caller, ref string, said claims) (string, error) {
	sb, err := c.usableSandbox(caller, ref)
	if err != nil {
		return "", err
	}
	_, err = c.catalog.ChangeAccess(ctx, sb.ID, func(sb *sandbox.Record) error {
		if !mayUse(caller.User, *sb) {
			return errPrivate(*sb)
		}
		link, err := c.linkFor(sb, caller, said.Port)
		if err != nil {
			return err
		}
		if said.Port != 0 && said.ExpiresAt.After(link.ExpiresAt) {
			link.ExpiresAt = said.ExpiresAt.Time
		}
		said.Subject, said.Link = sb.ID, link.ID
		return nil
	})
	if err != nil {
		return "", err
	}
	return c.sign(ctx, said)
}

// linkFor finds the link of the caller's key to a port, or adds it to the record.
func (c *Control) linkFor(sb *sandbox.Record, caller Caller, port int) (*sandbox.Link, error) {
	if err := c.CheckKey(caller); err != nil {
		return nil, err
	}
	keyID := caller.KeyID
	if c.catalog.Version() < keyedLinksVersion {
		keyID = ""
	}
	i := slices.IndexFunc(sb.Links, func(l sandbox.Link) bool { return l.Port == port && l.CreatedBy == caller.User && l.KeyID == keyID })
	if i >= 0 {
		return &sb.Links[i], nil
	}
	sb.Links = slices.DeleteFunc(sb.Links, c.linkRevoked)
	// An expired link stays until its place is needed, since it still allows the streams that are open.
	if len(sb.Links) >= maxLinks {
		sb.Links = slices.DeleteFunc(sb.Links, func(l sandbox.Link) bool { return l.Port != 0 && !l.Serving(time.Now()) })
	}
	if len(sb.Links) >= maxLinks {
		return nil, warren.Errorf(warren.ErrConflict,
			"sandbox %q already has URLs for %d ports, counting each key's apart; revoke some", sb.Name, maxLinks)
	}
	link := sandbox.Link{ID: rand.Text()[:16], Port: port, CreatedBy: caller.User, CreatedAt: time.Now().UTC(), KeyID: keyID}
	sb.Links = append(sb.Links, link)
	return &sb.Links[len(sb.Links)-1], nil
}

// Services lists a sandbox's ports that have tokens which are still good.
func (c *Control) Services(caller Caller, ref string) (list []warren.Service, err error) {
	sb, err := c.usableSandbox(caller, ref)
	if err != nil {
		return nil, err
	}
	record, err := c.catalog.Sandbox(sb.ID)
	for _, l := range record.Links {
		if !l.Serving(time.Now()) || c.linkRevoked(l) {
			continue
		}
		// All of a user's keys share one entry.
		i := slices.IndexFunc(list, func(s warren.Service) bool { return s.Port == l.Port && s.CreatedBy == l.CreatedBy })
		if i < 0 {
			list = append(list, warren.Service{Port: l.Port, Access: "token", CreatedAt: l.CreatedAt, CreatedBy: l.CreatedBy, ExpiresAt: l.ExpiresAt})
		} else if l.ExpiresAt.After(list[i].ExpiresAt) {
			list[i].ExpiresAt = l.ExpiresAt
		}
	}
	return list, err
}

// RevokeURLs ends every token for a port. With port 0 it ends all of the sandbox's,
// its download links too. Only its creator and admins can end other users'.
func (c *Control) RevokeURLs(ctx context.Context, caller Caller, ref string, port int) error {
	sb, err := c.findSandbox(caller, ref)
	if err != nil {
		return err
	}
	everyones := caller.User == sb.CreatedBy || caller.admin()
	err = c.deleteLinks(ctx, sb.ID, func(l sandbox.Link) bool {
		return (port == 0 || l.Port == port) && (everyones || l.CreatedBy == caller.User)
	})
	if err != nil {
		return err
	}
	which := "all"
	if port != 0 {
		which = "port " + strconv.Itoa(port)
	}
	if !everyones {
		which += ", of those that " + caller.User + " made"
	}
	c.record(caller, warren.Event{Type: "sandbox.urls_revoked", User: sb.CreatedBy, SandboxID: sb.ID, SandboxName: sb.Name, Message: which})
	return nil
}

func (c *Control) deleteLinks(ctx context.Context, id string, doomed func(sandbox.Link) bool) error {
	_, err := c.catalog.ChangeAccess(ctx, id, func(sb *sandbox.Record) error {
		sb.Links = slices.DeleteFunc(sb.Links, doomed)
		return nil
	})
	return err
}

// CheckServiceToken is [ingress.Gate]'s.
func (c *Control) CheckServiceToken(token string, site ingress.Site) (ingress.Pass, error) {
	said, err := c.verify(token, forService)
	if err != nil {
		return ingress.Pass{}, err
	}
	if said.Subject != site.Sandbox || said.Port != int(site.Port) {
		return ingress.Pass{}, warren.Errorf(warren.ErrForbidden, "the token is for another sandbox or port")
	}
	pass := ingress.Pass{Expires: said.ExpiresAt.Time, KeepHost: said.KeepHost, Check: func() error { return c.checkLink(said) }}
	pass.Machine = c.machineOf(site.Sandbox)
	pass.Running = func() bool { return c.machineOf(site.Sandbox) == pass.Machine }
	return pass, nil
}

// machineOf is empty for a sandbox that needs a dial, which alone wakes it or finds that it is cut off.
func (c *Control) machineOf(id string) string {
	if sb := c.catalog.PeekSandbox(id); sb.Ready() && !sb.HasFailover() {
		return strconv.FormatUint(sb.Epoch, 10)
	}
	return ""
}

// IsKey is [ingress.Gate]'s.
func (c *Control) IsKey(secret string) bool {
	_, err := c.Authenticate(secret)
	return err == nil
}

// DialService is [ingress.Gate]'s. It checks nothing.
func (c *Control) DialService(ctx context.Context, site ingress.Site) (net.Conn, error) {
	agent, release, err := c.node.Use(ctx, site.Sandbox)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialWait)
	defer cancel()
	port, err := agent.DialPort(ctx, site.Port)
	if err != nil {
		release()
		return nil, err
	}
	return awakePort{port, sync.OnceFunc(release)}, nil
}

// awakePort keeps its sandbox awake.
type awakePort struct {
	*client.Port
	release func()
}

func (p awakePort) Close() error {
	p.release()
	return p.Port.Close()
}

// NewDownload is what a download link is made with.
type NewDownload struct {
	Path               string `json:"path"`
	ExpiresInSeconds   *int   `json:"expires_in_seconds"`
	ContentType        string `json:"content_type"`
	ContentDisposition string `json:"content_disposition"`
}

// DownloadToken returns a token for one path in a sandbox, and when it expires if it does.
func (c *Control) DownloadToken(ctx context.Context, caller Caller, ref string, n NewDownload) (_ string, expires *time.Time, _ error) {
	kind, _, typeErr := mime.ParseMediaType(n.ContentType)
	switch {
	case !path.IsAbs(n.Path) || len(n.Path) > 4096 || strings.ContainsRune(n.Path, 0):
		return "", nil, warren.Invalidf("path", "path must be an absolute path, not %.80q", n.Path)
	case n.ContentType != "" && (typeErr != nil || !strings.Contains(kind, "/") || len(n.ContentType) > 256):
		return "", nil, warren.Invalidf("content_type", "content_type must be a media type like text/csv, not %.80q", n.ContentType)
	case !slices.Contains([]string{"", "attachment", "inline"}, n.ContentDisposition):
		return "", nil, warren.Invalidf("content_disposition", "content_disposition must be attachment or inline")
	case n.ExpiresInSeconds != nil && (*n.ExpiresInSeconds < 1 || *n.ExpiresInSeconds > maxTTLSeconds):
		return "", nil, warren.Invalidf("expires_in_seconds", "expires_in_seconds must be from 1 to %d, or left out for never", maxTTLSeconds)
	}
	said := claims{Path: n.Path, ContentType: n.ContentType, Inline: n.ContentDisposition == "inline"}
	if said.Audience = (jwt.ClaimStrings{forDownload}); n.ExpiresInSeconds != nil {
		said.ExpiresAt = expiry(*n.ExpiresInSeconds)
		expires = &said.ExpiresAt.Time
	}
	token, err := c.issue(ctx, caller, ref, said)
	return token, expires, err
}

// Download is a file that a link leads to, in a sandbox that stays awake until Release.
type Download struct {
	Path, ContentType string
	Inline            bool
	Guest             *client.Client
	Run               warren.RunConfig
	Release           func()
}

// DownloadSandbox checks a download link's token, and returns the id of its sandbox. check fails once the token is revoked.
func (c *Control) DownloadSandbox(token string) (id string, check func() error, err error) {
	said, err := c.verify(token, forDownload)
	return said.Subject, func() error { return c.checkLink(said) }, err
}

// UseDownload checks a download link's token, and wakes its sandbox.
func (c *Control) UseDownload(ctx context.Context, token string) (d Download, err error) {
	said, err := c.verify(token, forDownload)
	if err != nil {
		return d, err
	}
	sb, err := c.catalog.Sandbox(said.Subject)
	if err != nil {
		return d, err
	}
	d = Download{Path: said.Path, ContentType: said.ContentType, Inline: said.Inline, Run: sb.RunConfig}
	d.Guest, d.Release, err = c.node.Use(ctx, sb.ID)
	return d, err
}
