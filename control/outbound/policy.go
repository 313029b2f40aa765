// Package outbound stands between a node's machines and the world. It gives the egress
// proxy each sandbox's policy, secrets and approvals from the catalog, and turns what
// happens there and in the catalog into audit events.
//
// It is implementation, and no part of Warren's Go API.
package outbound

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"path/filepath"
	"sync"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/approval"
	"github.com/warren-sandbox/warren/control/audit"
	"github.com/warren-sandbox/warren/control/internal/seal"
	"github.com/warren-sandbox/warren/control/vault"
	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/proxy/egress"
)

const (
	// SealKeyFile is in the data directory.
	SealKeyFile = "seal.key"
	// SystemUser owns the default snapshot and the events of nodes, and can have no key.
	SystemUser = "system"
	eventsDir  = "events"
	// The subjects of the node's signatures.
	callbackSubject = "langsmith-sandbox-callback"
	webhookSubject  = "warren-approval"
)

// Config has the operator's settings.
type Config struct {
	Catalog *catalog.Catalog
	Lease   Lease
	// Dir is the data directory.
	Dir string
	// Egress needs no Authority.
	Egress egress.Config
	// NoEgress refuses every connection.
	NoEgress bool
	// ExtraCAs are trusted by guests besides the node's own, and PublicRoots by those with none. Both are PEM.
	ExtraCAs, PublicRoots string
	RuleOfTwo             Mode
	// Webhook, if it is set, is the URL that hears of approvals.
	Webhook string
	// Origin is the API's, which signatures name as their issuer.
	Origin     string
	EventBytes int64
	Log        *slog.Logger
}

// Lease is the node's, without which a sandbox that can fail over has no way out.
type Lease interface {
	Leased() bool
	WatchLease(func()) (stop func())
}

// EgressPolicy decides what this node's sandboxes and interpreters may reach, and records what they do.
// It is safe for concurrent use.
type EgressPolicy struct {
	Events *audit.Log
	Vault  *vault.Vault
	Queue  *approval.Queue

	cfg              Config
	proxy            *egress.Proxy
	webhook          approval.Webhook
	ctx              context.Context
	cancel           context.CancelFunc
	workers          sync.WaitGroup
	unwatch, unlease func()

	mu sync.Mutex
	// guests has the machines that are connected, by sandbox.
	guests map[string]*guest
}

// Open starts watching the catalog.
func Open(cfg Config) (_ *EgressPolicy, err error) {
	sealer, err := seal.Open(filepath.Join(cfg.Dir, SealKeyFile))
	if err != nil {
		return nil, err
	}
	ep := &EgressPolicy{cfg: cfg, Vault: vault.New(cfg.Catalog, sealer), Queue: approval.NewQueue(cfg.Catalog), guests: map[string]*guest{}}
	ep.Events, err = audit.Open(filepath.Join(cfg.Dir, eventsDir), cfg.Catalog.Self(), cfg.EventBytes, cfg.Log)
	if err != nil {
		return nil, err
	}
	cfg.Egress.Authority = ep.Vault.Authority
	ep.proxy = egress.New(cfg.Egress)
	// The operator chose this server, so it may be anywhere.
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = ep.proxy.Verifying()
	ep.webhook = approval.Webhook{
		URL: cfg.Webhook, Queue: ep.Queue, Sign: ep.Vault.Signer(cfg.Origin, webhookSubject), Log: cfg.Log,
		Client: &http.Client{Transport: transport, CheckRedirect: ep.proxy.Client().CheckRedirect},
	}
	ep.ctx, ep.cancel = context.WithCancel(context.Background())
	ep.unwatch = cfg.Catalog.Watch(ep.catalogChanged)
	cfg.Catalog.SetJournal(ep.audit)
	ep.unlease = cfg.Lease.WatchLease(ep.leaseChanged)
	for _, a := range cfg.Catalog.Approvals() {
		sb, _ := cfg.Catalog.Sandbox(a.SandboxID)
		if i, _ := cfg.Catalog.Interpreter(a.InterpreterID); cmp.Or(sb.Node, i.Node) == cfg.Catalog.Self() {
			ep.announce(a.Approval)
		}
	}
	return ep, nil
}

// Close follows that of the node.
func (ep *EgressPolicy) Close() {
	ep.unwatch()
	ep.cfg.Catalog.SetJournal(nil)
	ep.unlease()
	ep.mu.Lock()
	ep.cancel()
	ep.mu.Unlock()
	ep.workers.Wait()
	ep.proxy.Close()
	ep.Events.Close()
}

// background runs work, unless the policy is closing.
func (ep *EgressPolicy) background(work func()) {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	if ep.ctx.Err() == nil {
		ep.workers.Go(work)
	}
}

func (ep *EgressPolicy) announce(a warren.Approval) {
	if ep.cfg.Webhook != "" && a.Status == warren.ApprovalPending {
		ep.background(func() { ep.webhook.Announce(ep.ctx, a.ID) })
	}
}

// Trust returns what guests are to trust.
func (ep *EgressPolicy) Trust() wire.Trust {
	authority, err := ep.Vault.Authority()
	if err != nil {
		ep.cfg.Log.Warn("a guest starts without the egress CA", "error", err)
		return wire.Trust{Roots: ep.cfg.PublicRoots}
	}
	return wire.Trust{CAs: authority.PEM() + ep.cfg.ExtraCAs, Roots: ep.cfg.PublicRoots}
}
