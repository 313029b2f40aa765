package outbound

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/node/network"
	"github.com/warren-sandbox/warren/node/reconcile"
	"github.com/warren-sandbox/warren/proxy/egress"
	"github.com/warren-sandbox/warren/proxy/egress/credential"
	"github.com/warren-sandbox/warren/proxy/egress/mount"
	"github.com/warren-sandbox/warren/proxy/egress/policy"
	"github.com/warren-sandbox/warren/sandbox"
)

// guest is the principal of one machine.
type guest struct {
	*EgressPolicy
	id      string
	session *egress.Session
	// known is closed, by admit, once it has a record that keeps other nodes from starting the sandbox.
	known chan struct{}
	admit func()

	mu sync.Mutex
	sb sandbox.Record
	// assumed says that the catalog doesn't have that record.
	assumed bool
	// cut refuses every connection, ahead of the record.
	cut bool
	// policy is made from it when first needed.
	policy *egress.Policy
}

// Connect serves a machine's sockets under its sandbox's policy, until the session is closed.
func (ep *EgressPolicy) Connect(id string, sockets network.Sockets, namesFile string, cut bool) reconcile.Session {
	m := &guest{EgressPolicy: ep, id: id, cut: cut, known: make(chan struct{})}
	m.admit = sync.OnceFunc(func() { close(m.known) })
	m.session = ep.proxy.Serve(m, sockets.TCP, sockets.DNS, namesFile)
	ep.mu.Lock()
	ep.guests[id] = m
	ep.mu.Unlock()
	m.refresh()
	return m
}

func (ep *EgressPolicy) guest(id string) *guest {
	ep.mu.Lock()
	defer ep.mu.Unlock()
	return ep.guests[id]
}

func (m *guest) Close() {
	m.session.Close()
	m.Queue.Changed(m.id)
	m.EgressPolicy.mu.Lock()
	defer m.EgressPolicy.mu.Unlock()
	delete(m.guests, m.id)
}

func (m *guest) SetPolicy(sb sandbox.Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.assumed = true
	m.take(sb)
}

func (m *guest) Cut(cut bool) {
	// The record that takes a cut's place must be in force before that is lifted.
	m.refresh()
	m.mu.Lock()
	m.cut = cut
	m.mu.Unlock()
	m.session.Review()
}

// refresh reads the record under the lock, so that an older one never replaces a newer.
func (m *guest) refresh() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if sb, err := m.cfg.Catalog.Sandbox(m.id); err == nil {
		m.take(sb)
	}
}

func (m *guest) take(sb sandbox.Record) {
	old := m.sb
	m.sb = sb
	if m.assumed || !sb.Portable() {
		m.admit()
	}
	if old.ID == "" {
		return
	} else if networkChanged(old, sb) || old.SnapshotID != sb.SnapshotID {
		m.policy = nil
		m.background(m.session.Review)
	} else if old.Node != sb.Node || old.FailoverCheckpointSeconds != sb.FailoverCheckpointSeconds {
		m.background(m.session.Review)
	}
}

func (ep *EgressPolicy) leaseChanged() {
	ep.mu.Lock()
	guests := slices.Collect(maps.Values(ep.guests))
	ep.mu.Unlock()
	for _, m := range guests {
		if m.record().FailoverCheckpointSeconds > 0 {
			ep.background(m.session.Review)
		}
	}
}

// Holds reports whether this node's machine of a sandbox may have effects: no other can be running.
func (ep *EgressPolicy) Holds(sb sandbox.Record) bool {
	return sb.Node == ep.cfg.Catalog.Self() && (sb.FailoverCheckpointSeconds == 0 || ep.cfg.Lease.Leased())
}

func (m *guest) Policy(ctx context.Context) (*egress.Policy, error) {
	select {
	case <-m.known:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.policy == nil {
		m.policy = m.policyFor(m.sb, m.assumed)
	}
	if m.cut {
		shut := *m.policy
		shut.Closed = policy.Refuse("deny_list *", "the sandbox's network was cut while its node had no quorum")
		return &shut, nil
	}
	if !m.assumed && (m.sb.Contents.Remote || !m.Holds(m.sb)) {
		shut := *m.policy
		shut.Closed = policy.Refuse("lease", "the sandbox's node has lost touch with its cluster, and the sandbox may be restarting elsewhere")
		return &shut, nil
	}
	return m.policy, nil
}

// ownPolicy is what a sandbox's config says, before the rule of two.
func (ep *EgressPolicy) ownPolicy(sb sandbox.Record) (*egress.Policy, warren.ProxyConfig) {
	config := ep.Vault.Reveal(sb)
	access, accessErr := policy.NewAccess(config.AccessControl)
	noProxy, noProxyErr := policy.NewNoProxy(config.NoProxy)
	err := errors.Join(accessErr, noProxyErr)
	p := &egress.Policy{Access: access, NoProxy: noProxy, Approvals: config.Approvals, Credentials: credential.New(ep.credentials(sb, config))}
	p.Mounts = ep.mountsOf(sb, p.Credentials)
	if ep.cfg.NoEgress {
		p.Closed = policy.Refuse("no_egress", "the node runs with --no-egress")
	} else if err != nil {
		p.Closed = policy.Refuse("access_control", "%v", err)
	}
	return p, config
}

// credentials says how to add those of a config, which has its opaque values, for a sandbox.
func (ep *EgressPolicy) credentials(sb sandbox.Record, config warren.ProxyConfig) credential.Config {
	return credential.Config{
		ProxyConfig: config,
		User:        sb.CreatedBy,
		SandboxID:   sb.ID,
		Client:      ep.proxy.Client(),
		Sign:        ep.Vault.Signer(ep.cfg.Origin, callbackSubject),
		Secret:      func(name string) (string, []string, error) { return ep.Vault.Secret(sb.CreatedBy, name) },
	}
}

// mountsOf returns a sandbox's buckets. own has its rules, which sign for a bucket that has no credentials of its own.
func (ep *EgressPolicy) mountsOf(sb sandbox.Record, own *credential.Injector) map[int]*egress.Mount {
	if sb.Mounts == nil {
		return nil
	}
	auth, mounts := ep.Vault.RevealMounts(sb), map[int]*egress.Mount{}
	for i, m := range sb.Mounts.Mounts {
		bucket := mount.BucketOf(m)
		if bucket == nil {
			continue
		}
		mounts[i] = &egress.Mount{Bucket: bucket, Credentials: own}
		if rule, ok := bucket.Rule(auth); ok {
			config := ep.credentials(sb, warren.ProxyConfig{Rules: []warren.ProxyRule{rule}})
			config.SignsPlainHTTP = true
			mounts[i].Credentials = credential.New(config)
		}
	}
	return mounts
}

func (ep *EgressPolicy) policyFor(sb sandbox.Record, building bool) *egress.Policy {
	p, config := ep.ownPolicy(sb)
	access := p.Access
	switch broken := ep.cfg.RuleOfTwo == Enforce && allThree(ep.properties(sb, access)); {
	case p.Closed != nil:
	case broken && (building || access.WideEntry() != ""):
		p.Closed = policy.Refuse(ruleOfTwo, "%s", enforced+breach(access))
	case building && config.Approvals:
		// Nobody can be asked, so only what is listed passes.
		p.Approvals = false
		if config.AccessControl.AllowList == nil {
			p.Closed = policy.Refuse("approval",
				"the build is on a snapshot that uses approvals, and can't wait for any; give the blueprint an allow_list")
		}
	case broken:
		// It is from before the operator chose to enforce the rule.
		p.Approvals = true
	}
	return p
}

func (m *guest) record() sandbox.Record {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.sb
}

func (m *guest) Ask(ctx context.Context, request warren.Approval, digest string) (warren.ApprovalScope, error) {
	sb := m.record()
	request.User = sb.CreatedBy
	request.SandboxID = sb.ID
	request.SandboxName = sb.Name
	return m.Queue.Ask(ctx, request, digest)
}

func (m *guest) Stands(granted warren.ApprovalScope, t policy.Target) bool {
	return m.Queue.Stands(m.id, granted, t)
}

func (m *guest) Record(e warren.Event) {
	sb := m.record()
	e.User = sb.CreatedBy
	e.SandboxID = m.id
	e.SandboxName = sb.Name
	m.Events.Record(e)
}
