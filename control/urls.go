package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"math"
	"mime"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/sandbox"
)

const (
	defaultServiceSeconds = 600
	maxServiceSeconds     = 24 * 3600
	maxLinks              = 64
	// dialWait is how long a guest that is awake has to connect to one of its ports.
	dialWait = time.Minute
)

// URLs issues and revokes the URLs that lead into a sandbox with no API key.
// Each token names a link: a grant in the sandbox's record, whose removal revokes it.
type URLs struct {
	catalog *catalog.Catalog

	auditor       *auditor
	keys          *Keys
	sandboxFinder *sandboxFinder
	tokens        *tokenSigner
}

// NewServiceToken is what a service URL is made with.
type NewServiceToken struct {
	Port             int  `json:"port"`
	ExpiresInSeconds *int `json:"expires_in_seconds"`
	PreserveHost     bool `json:"preserve_host"`
}

// ServiceToken returns a token for one port of a sandbox, and when it expires.
func (u *URLs) ServiceToken(ctx context.Context, caller Caller, ref string, n NewServiceToken) (string, time.Time, error) {
	seconds := *cmp.Or(n.ExpiresInSeconds, new(defaultServiceSeconds))
	switch {
	case n.Port < 1 || n.Port > math.MaxUint16:
		return "", time.Time{}, warren.Invalidf("port", "port must be from 1 to %d", math.MaxUint16)
	case seconds < 1 || seconds > maxServiceSeconds:
		return "", time.Time{}, warren.Invalidf("expires_in_seconds", "expires_in_seconds must be from 1 to %d", maxServiceSeconds)
	}
	granted := claims{Port: n.Port, KeepHost: n.PreserveHost}
	granted.Audience, granted.ExpiresAt = jwt.ClaimStrings{forService}, expiry(seconds)
	token, err := u.issue(ctx, caller, ref, granted)
	return token, granted.ExpiresAt.Time, err
}

// expiry rounds up, since a token counts in whole seconds.
func expiry(seconds int) *jwt.NumericDate {
	return jwt.NewNumericDate(time.Now().UTC().Add(time.Duration(seconds+1)*time.Second - 1))
}

// issue signs a token on the caller's link to the port that it names.
func (u *URLs) issue(ctx context.Context, caller Caller, ref string, granted claims) (string, error) {
	sb, err := u.sandboxFinder.findUsable(caller, ref)
	if err != nil {
		return "", err
	}
	_, err = u.catalog.ChangeAccess(ctx, sb.ID, func(sb *sandbox.Record) error {
		if !mayUse(caller.User, *sb) {
			return errPrivate(*sb)
		}
		link, err := u.linkFor(sb, caller, granted.Port)
		if err != nil {
			return err
		}
		if granted.Port != 0 && granted.ExpiresAt.After(link.ExpiresAt) {
			link.ExpiresAt = granted.ExpiresAt.Time
		}
		granted.Subject, granted.Link = sb.ID, link.ID
		return nil
	})
	if err != nil {
		return "", err
	}
	return u.tokens.sign(ctx, granted)
}

// linkFor finds the link of the caller's key to a port, or adds it to the record.
func (u *URLs) linkFor(sb *sandbox.Record, caller Caller, port int) (*sandbox.Link, error) {
	if err := u.keys.Check(caller); err != nil {
		return nil, err
	}
	keyID := caller.KeyID
	if u.catalog.Version() < keyedLinksVersion {
		keyID = ""
	}
	i := slices.IndexFunc(sb.Links, func(l sandbox.Link) bool { return l.Port == port && l.CreatedBy == caller.User && l.KeyID == keyID })
	if i >= 0 {
		return &sb.Links[i], nil
	}
	sb.Links = slices.DeleteFunc(sb.Links, u.keys.linkRevoked)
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

// ListServices lists a sandbox's ports that have tokens which are still good.
func (u *URLs) ListServices(caller Caller, ref string) (list []warren.Service, err error) {
	sb, err := u.sandboxFinder.findUsable(caller, ref)
	if err != nil {
		return nil, err
	}
	record, err := u.catalog.Sandbox(sb.ID)
	for _, l := range record.Links {
		if !l.Serving(time.Now()) || u.keys.linkRevoked(l) {
			continue
		}
		// All of a user's keys share one entry.
		i := slices.IndexFunc(list, func(s warren.Service) bool { return s.Port == l.Port && s.CreatedBy == l.CreatedBy })
		if i < 0 {
			list = append(list, warren.Service{
				Port:      l.Port,
				Access:    "token",
				CreatedAt: l.CreatedAt,
				CreatedBy: l.CreatedBy,
				ExpiresAt: l.ExpiresAt,
			})
		} else if l.ExpiresAt.After(list[i].ExpiresAt) {
			list[i].ExpiresAt = l.ExpiresAt
		}
	}
	return list, err
}

// Revoke ends every token for a port. With port 0 it ends all of the sandbox's,
// its download links too. Only its creator and admins can end other users'.
func (u *URLs) Revoke(ctx context.Context, caller Caller, ref string, port int) error {
	sb, err := u.sandboxFinder.find(caller, ref)
	if err != nil {
		return err
	}
	everyones := caller.User == sb.CreatedBy || caller.admin()
	err = deleteLinks(ctx, u.catalog, sb.ID, func(l sandbox.Link) bool {
		return (port == 0 || l.Port == port) && (everyones || l.CreatedBy == caller.User)
	})
	if err == nil && everyones {
		err = u.closePublicPorts(ctx, sb.ID)
	}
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
	u.auditor.record(caller, warren.Event{
		Type:        "sandbox.urls_revoked",
		User:        sb.CreatedBy,
		SandboxID:   sb.ID,
		SandboxName: sb.Name,
		Message:     which,
	})
	return nil
}

// closePublicPorts closes them all, since they are public together or not at all.
func (u *URLs) closePublicPorts(ctx context.Context, id string) error {
	_, err := u.catalog.ChangeAccess(ctx, id, func(sb *sandbox.Record) error {
		for i := range sb.Links {
			sb.Links[i].Public = false
		}
		return nil
	})
	return err
}

func deleteLinks(ctx context.Context, cat *catalog.Catalog, id string, matches func(sandbox.Link) bool) error {
	_, err := cat.ChangeAccess(ctx, id, func(sb *sandbox.Record) error {
		sb.Links = slices.DeleteFunc(sb.Links, matches)
		return nil
	})
	return err
}

// NewDownload is what a download link is made with.
type NewDownload struct {
	Path               string `json:"path"`
	ExpiresInSeconds   *int   `json:"expires_in_seconds"`
	ContentType        string `json:"content_type"`
	ContentDisposition string `json:"content_disposition"`
}

// DownloadToken returns a token for one path in a sandbox, and when it expires if it does.
func (u *URLs) DownloadToken(ctx context.Context, caller Caller, ref string, n NewDownload) (_ string, expires *time.Time, _ error) {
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
	granted := claims{Path: n.Path, ContentType: n.ContentType, Inline: n.ContentDisposition == "inline"}
	granted.Audience = jwt.ClaimStrings{forDownload}
	if n.ExpiresInSeconds != nil {
		granted.ExpiresAt = expiry(*n.ExpiresInSeconds)
		expires = &granted.ExpiresAt.Time
	}
	token, err := u.issue(ctx, caller, ref, granted)
	return token, expires, err
}
