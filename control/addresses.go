package control

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"encoding/base32"
	"encoding/hex"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/internal/seal"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/sandbox"
)

// AddressPattern matches an address: a sandbox's id in hex, and then 120 secret bits. With a port it fits a DNS label.
const AddressPattern = `[0-9a-f]{32}[a-z2-7]{24}`

var address = regexp.MustCompile(`^` + AddressPattern + `$`)

// Addresses lets a sandbox be reached with no API key, by its address and its tokens, as E2B's clients do. An
// address is shown only to those who can get inside, so it can guard public ports, as an id that admins see can't.
// Both are derived from the seal key, and the tokens rest on a link with port 0, so nothing else is stored.
type Addresses struct {
	catalog *catalog.Catalog
	sealer  *seal.Sealer
	// privatePorts is the operator's order that no port be public.
	privatePorts bool

	guests        *Guests
	keys          *Keys
	urls          *URLs
	sandboxFinder *sandboxFinder
	views         *sandboxViews
}

// Addressed is a sandbox with what only those who can get inside may know.
type Addressed struct {
	warren.Sandbox
	Address string
	// Awake says that it runs, or that any request wakes it.
	Awake        bool
	Ports        sandbox.Ports
	SnapshotName string
}

// Tokens are one key's, to one sandbox.
type Tokens struct {
	// Access allows all that its key does inside the sandbox, and Traffic only its ports and its kernels' contexts.
	Access, Traffic string
}

// Exposure is how a new sandbox is reached by its address. Its creator's key gets [Tokens] with it.
type Exposure struct {
	// Public, if it is nil, is true unless the operator forbids that.
	Public *bool          `json:"public,omitempty"`
	Ports  *sandbox.Ports `json:"ports,omitempty"`
}

// IDIn returns the id that an address has, without checking the rest. Any other reference stays as it is.
func IDIn(ref string) string {
	if !address.MatchString(ref) {
		return ref
	}
	return uuid.MustParse(ref[:32]).String()
}

func (a *Addresses) addressOf(id string) string {
	secret := base32.StdEncoding.EncodeToString(a.sealer.Tag("address " + id)[:15])
	return strings.ReplaceAll(id, "-", "") + strings.ToLower(secret)
}

func (a *Addresses) token(kind, id string, link sandbox.Link) string {
	return hex.EncodeToString(a.sealer.Tag(kind + " " + id + " " + link.ID))
}

func sameSecret(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }

func (a *Addresses) show(caller Caller, sb sandbox.Record) Addressed {
	snapshot, _ := a.catalog.Snapshot(sb.SnapshotID)
	shown := Addressed{Sandbox: a.views.seenBy(caller, sb), Address: a.addressOf(sb.ID), Awake: sb.Awake(), SnapshotName: snapshot.Name}
	if sb.Ports != nil {
		shown.Ports = *sb.Ports
	}
	return shown
}

// Get finds a sandbox that the caller can get inside, by its address, id or name. To an admin, any other doesn't exist.
func (a *Addresses) Get(caller Caller, ref string) (Addressed, error) {
	sb, err := a.sandboxFinder.findUsable(caller, ref)
	if err != nil || sb.Deleting() {
		return Addressed{}, warren.Errorf(warren.ErrNotFound, "you have no sandbox %.140q", ref)
	}
	return a.show(caller, sb), nil
}

// List lists the caller's own sandboxes.
func (a *Addresses) List(caller Caller) (list []Addressed) {
	for _, sb := range a.catalog.Sandboxes() {
		if sb.CreatedBy == caller.User && !sb.Deleting() {
			list = append(list, a.show(caller, sb))
		}
	}
	return list
}

// Tokens returns those of the caller's key. They last until it is revoked, or the sandbox's URLs are.
func (a *Addresses) Tokens(ctx context.Context, caller Caller, id string) (tokens Tokens, _ error) {
	_, err := a.catalog.ChangeAccess(ctx, id, func(sb *sandbox.Record) error {
		if !mayUse(caller.User, *sb) {
			return errPrivate(*sb)
		}
		link, err := a.urls.linkFor(sb, caller, 0)
		if err == nil {
			tokens = Tokens{Access: a.token("access", id, *link), Traffic: a.token("traffic", id, *link)}
		}
		return err
	})
	return tokens, err
}

// expose gives a sandbox that has yet to be committed the link of its creator's key.
func (a *Addresses) expose(caller Caller, sb *sandbox.Record, e *Exposure) error {
	if e == nil {
		return nil
	}
	if a.privatePorts && e.Public != nil && *e.Public {
		return warren.Errorf(warren.ErrForbidden,
			"the node runs with --private-ports, so allowPublicTraffic can't be true; leave it out, and send the traffic access token")
	}
	link, err := a.urls.linkFor(sb, caller, 0)
	if err != nil {
		return err
	}
	link.Public = !a.privatePorts && !isFalse(e.Public)
	if e.Ports != nil {
		sb.Ports = e.Ports
	}
	return nil
}

// Right is how much a request that came by an address may do.
type Right int

// The rights, from the least.
const (
	// NoRight only knows that the sandbox is there.
	NoRight Right = iota
	// PublicRight and TrafficRight reach its ports.
	PublicRight
	TrafficRight
	AccessRight
)

// Admission is what a request that came by an address may do.
type Admission struct {
	Right              Right
	SandboxID, Address string
	// User is the one whose link it rests on.
	User  string
	Ports sandbox.Ports
	// Check returns an error once that link has been revoked. It is nil with [NoRight].
	Check func() error
}

// ErrAsleep is the error for a request that doesn't wake its sandbox.
var ErrAsleep = warren.Errorf(warren.ErrNotFound, "the sandbox is paused, stopped or gone")

var errNoAddress = warren.Errorf(warren.ErrNotFound, "no sandbox has that address")

// Admit returns the most that some tokens allow. ref is an address, or with a good token an id.
func (a *Addresses) Admit(ref string, offered Tokens) (Admission, error) {
	sb := a.catalog.PeekSandbox(IDIn(ref))
	if !sb.Exists() || sb.Deleting() {
		return Admission{}, errNoAddress
	}
	addressed := sameSecret(ref, a.addressOf(sb.ID))
	best, on := NoRight, sandbox.Link{}
	for _, link := range a.liveLinks(sb) {
		right := NoRight
		switch {
		case sameSecret(offered.Access, a.token("access", sb.ID, link)):
			right = AccessRight
		case sameSecret(offered.Traffic, a.token("traffic", sb.ID, link)):
			right = TrafficRight
		case addressed && link.Public && !a.privatePorts:
			right = PublicRight
		}
		if right > best {
			best, on = right, link
		}
	}
	if best == NoRight && !addressed {
		return Admission{}, errNoAddress
	}
	return a.admission(sb, on, best), nil
}

// AdmitSigned finds the access token that signed says a request was signed with. With no ref it tries every sandbox's.
func (a *Addresses) AdmitSigned(ref string, signed func(token string) bool) (_ Admission, found bool) {
	ids := []string{IDIn(ref)}
	if ref == "" {
		ids = a.catalog.SandboxesWithLinks()
	}
	for _, id := range ids {
		sb := a.catalog.PeekSandbox(id)
		for _, link := range a.liveLinks(sb) {
			if signed(a.token("access", id, link)) {
				return a.admission(sb, link, AccessRight), true
			}
		}
	}
	return Admission{}, false
}

func (a *Addresses) liveLinks(sb sandbox.Record) []sandbox.Link {
	return slices.DeleteFunc(slices.Clone(sb.Links), func(l sandbox.Link) bool { return l.Port != 0 || a.keys.linkRevoked(l) })
}

func (a *Addresses) admission(sb sandbox.Record, link sandbox.Link, right Right) Admission {
	admitted := Admission{Right: right, SandboxID: sb.ID, Address: a.addressOf(sb.ID), User: link.CreatedBy}
	if sb.Ports != nil {
		admitted.Ports = *sb.Ports
	}
	if right == NoRight {
		return admitted
	}
	admitted.Check = func() error {
		now := a.catalog.PeekSandbox(sb.ID)
		stands := func(l sandbox.Link) bool { return l.ID == link.ID && (l.Public || right != PublicRight) }
		// The end of a sandbox ends its requests by itself, and says more.
		if now.Exists() && !slices.ContainsFunc(a.liveLinks(now), stands) {
			return errTokenRevoked
		}
		return nil
	}
	return admitted
}

// mayWake is the rule for a request that came by an address.
func mayWake(sb sandbox.Record) error {
	if sb.Awake() || sb.Timeout.AutoResume && sb.Desired == sandbox.WantPaused {
		return nil
	}
	return ErrAsleep
}

// CheckAwake returns an error if a request that came by an address would not be served now.
func (a *Addresses) CheckAwake(id string) error { return mayWake(a.catalog.PeekSandbox(id)) }

// Inside is a sandbox that stays awake until Release.
type Inside struct {
	Guest *client.Client
	// Run is what commands start from.
	Run          warren.RunConfig
	SnapshotName string
	Release      func()
}

// Enter is [Guests.Use] for an admission, on the sandbox's node. It wakes one that a user has paused only if that resumes by itself.
func (a *Addresses) Enter(ctx context.Context, admitted Admission) (Inside, error) {
	return a.guests.enter(ctx, admitted.SandboxID, mayWake)
}

// Dial connects to a port of a sandbox, which stays awake until the connection is closed.
func (a *Addresses) Dial(ctx context.Context, admitted Admission, port uint16) (net.Conn, error) {
	in, err := a.Enter(ctx, admitted)
	if err != nil {
		return nil, err
	}
	conn, err := dialAwake(ctx, in.Guest, in.Release, port)
	if err != nil || !slices.Contains(admitted.Ports.HTTPS, int(port)) {
		return conn, err
	}
	// The connection never leaves the sandbox's machine, and its server's certificate is its own.
	return tls.Client(conn, &tls.Config{InsecureSkipVerify: true}), nil
}
