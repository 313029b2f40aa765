package server

import (
	"log/slog"
	"net"

	"github.com/warren-sandbox/warren/api"
	"github.com/warren-sandbox/warren/cluster"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/control/outbound"
	"github.com/warren-sandbox/warren/node"
	"github.com/warren-sandbox/warren/node/ownfs"
)

// AutoDriver is the [Config.VMM] that picks Cloud Hypervisor, or QEMU if that can't run and the listener is on loopback.
const AutoDriver = "auto"

// Config is all that a node needs to run.
//
// It holds the settings of each part as that part's own type. [Run] fills in the fields that join the parts to each
// other, along with their directories and logs, and passes every other field through.
type Config struct {
	// Dir is the data directory. Run makes it if need be.
	Dir string
	// OwnFilesystem says when the node makes one that has reflinks.
	OwnFilesystem ownfs.Mode
	// AssetsDir has the interpreters' engine and the console's terminal. If it is empty, the node has neither.
	AssetsDir string
	// Listener accepts the API's connections, and Run closes it.
	Listener net.Listener
	// Endpoint is the URL by which this machine reaches Listener.
	Endpoint string
	// VMM names the driver of new machines, unless Node.Driver is set.
	VMM string
	// Version, Labels and Replicas are what the node tells its cluster of itself. Zero Replicas means the default.
	Version  string
	Labels   map[string]string
	Replicas int
	Log      *slog.Logger

	Cluster      cluster.Config
	EgressPolicy outbound.Config
	// Node needs its Assets, which the caller loads. Its Faults serve for Control too.
	Node node.Config
	// Control may have a stand-in as its Node. Run then opens no node, and ignores the settings for one.
	Control control.Config
	API     api.Config

	Hooks
}

// Hooks let the caller follow a node's start and end. Any of them may be nil. Run waits for each to return.
type Hooks struct {
	// OnWaiting is called if a node that has run before finds no quorum. Until there is one, the API answers that it waits.
	OnWaiting func()
	// OnStarted is called once the API serves requests.
	OnStarted func(Parts)
	// OnReady is called, on a goroutine of its own, once sandboxes can be created from the default snapshot.
	OnReady func(Parts)
	// PauseOnExit is asked, once Run's context has ended, whether to pause the sandboxes until the next start.
	// Otherwise they keep running, and the next start adopts them.
	PauseOnExit func() bool
	// OnStopping is called once a node that has started serves no more requests, before it pauses any sandbox.
	OnStopping func(pausing bool)
}

// Parts are the parts of a running node. They are usable until [Run] closes them.
type Parts struct {
	// Dir is the real, absolute path of the data directory, and FilesDir the place in it of all that machines use.
	Dir, FilesDir string
	Cluster       *cluster.Cluster
	EgressPolicy  *outbound.EgressPolicy
	// Node is nil if [Config.Control] has a stand-in for it.
	Node    *node.Node
	Control *control.Services
}
