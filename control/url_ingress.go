package control

import (
	"context"
	"net"
	"strconv"
	"sync"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/control/internal/seal"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/proxy/ingress"
)

// Ingress admits the holders of service URLs, and connects them to their ports. It is an [ingress.Gate].
type Ingress struct {
	catalog *catalog.Catalog
	node    ingressNode
	sealer  *seal.Sealer

	keys   *Keys
	tokens *tokenSigner
}

// ingressNode is what [Ingress] needs of this node.
type ingressNode interface {
	Use(ctx context.Context, id string) (agent *client.Client, release func(), err error)
}

// CheckServiceToken returns what a token allows at a site, or why it allows nothing.
func (in *Ingress) CheckServiceToken(token string, site ingress.Site) (ingress.Pass, error) {
	granted, err := in.tokens.verify(token, forService)
	if err != nil {
		return ingress.Pass{}, err
	}
	if granted.Subject != site.Sandbox || granted.Port != int(site.Port) {
		return ingress.Pass{}, warren.Errorf(warren.ErrForbidden, "the token is for another sandbox or port")
	}
	pass := ingress.Pass{Expires: granted.ExpiresAt.Time, KeepHost: granted.KeepHost, Check: func() error {
		return in.tokens.checkLink(granted)
	}}
	pass.Machine = in.machineOf(site.Sandbox)
	pass.Running = func() bool { return in.machineOf(site.Sandbox) == pass.Machine }
	pass.Hostname = func() string { return in.catalog.PeekSandbox(site.Sandbox).Hostname() }
	return pass, nil
}

// machineOf is empty for a sandbox that needs a dial, which alone wakes it or finds that it is cut off.
func (in *Ingress) machineOf(id string) string {
	if sb := in.catalog.PeekSandbox(id); sb.Ready() && !sb.HasFailover() {
		return strconv.FormatUint(sb.Epoch, 10)
	}
	return ""
}

// IsKey reports whether a secret is an API key.
func (in *Ingress) IsKey(secret string) bool {
	return in.keys.valid(secret)
}

// DialService connects to a port of a sandbox, which stays awake until the connection is closed. It checks nothing.
func (in *Ingress) DialService(ctx context.Context, site ingress.Site) (net.Conn, error) {
	agent, release, err := in.node.Use(ctx, site.Sandbox)
	if err != nil {
		return nil, err
	}
	return dialAwake(ctx, agent, release, site.Port)
}

// dialAwake returns a connection whose end calls release.
func dialAwake(ctx context.Context, agent *client.Client, release func(), number uint16) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialWait)
	defer cancel()
	port, err := agent.DialPort(ctx, number)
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
