package cli

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/node/drivers"
	"github.com/warren-sandbox/warren/node/ownfs"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/server"
)

const (
	// Below these, a guest could take minutes to boot or to sync its disk.
	minRate       = 64 << 10
	minOperations = 10

	maxTimer = 100 * 365 * 24 * time.Hour
)

var domainName = regexp.MustCompile(`(?i)^([a-z0-9-]+\.)*[a-z][a-z0-9-]*(:\d{1,5})?$`)

// serveFlags are a node's settings.
type serveFlags struct {
	// config has the settings that need no parsing. serverConfig adds the rest.
	config         server.Config
	rootDevice     string
	coreScheduling bool
	mirrors        []string
	pauseOnExit    string
	shareFiles     bool
	printEnv       bool
	listen         listenFlags
	egress         egressFlags
	cluster        clusterFlags
	log            logFlags
}

func (f *serveFlags) add(cmd *cobra.Command) {
	cfg := &f.config
	cfg.Control.Default = warren.Shape{MemBytes: 2 << 30, FSCapacityBytes: 16 << 30}
	cfg.Node.Capacity.MinFreeDisk = 512 << 20
	cfg.Node.Capacity.PoolMinFreeMemory = 1 << 30
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&cfg.Dir, "data-dir", localDataDir(), "the `directory` for the catalog, images and sandboxes")
	flags.StringVar((*string)(&cfg.OwnFilesystem), "own-filesystem", string(ownfs.Auto),
		"`when` to keep sandboxes in an XFS of the node's own if the data directory has no reflinks: auto (a new one), always or never")
	flags.StringVar(&cfg.AssetsDir, "assets-dir", assets.DefaultDir, "the `directory` that \"warren setup\" filled")
	flags.StringVar(&f.listen.address, "listen", defaultListen, "the API's address, as `HOST:PORT`")
	flags.StringVar(&cfg.API.PublicURL, "public-url", "", "the base of every `URL` returned (default: the request's own)")
	flags.StringVar(&cfg.API.ServiceDomain, "service-domain", "",
		"serve sandboxes' ports on hosts under this `DOMAIN[:PORT]`, whose wildcard leads here (default: localhost)")
	flags.StringVar(&f.listen.tlsCert, "tls-cert", "", "serve HTTPS with this PEM certificate `file`")
	flags.StringVar(&f.listen.tlsKey, "tls-key", "", "the PEM key `file` of that certificate")
	flags.BoolVar(&f.listen.allowPlainHTTP, "allow-plain-http", false, "serve without TLS on an address that is not loopback")
	flags.IntVar(&cfg.API.RequestRate, "request-rate", 0,
		"the `count` of API requests that each user may send this node in a second (default: no limit)")
	flags.StringVar(&f.cluster.config.Name, "name", "", "the node's name, fixed at its first start (default: the host's)")
	flags.StringVar(&cfg.VMM, "vmm", server.AutoDriver,
		"auto, cloud-hypervisor or qemu; auto falls back to qemu only on a loopback address")
	flags.StringVar(&f.rootDevice, "root-device", string(vmm.RootAuto),
		"how guests get their image: pmem, block, or auto, which avoids a `device` with a known flaw")
	flags.BoolVar(&f.coreScheduling, "core-scheduling", true, "keep two sandboxes from running at once on the threads of one core")
	flags.StringVar(&cfg.Node.GuestBinary, "guest-binary", "", "the `path` of warren-guest (default: beside warren, or on PATH)")
	flags.DurationVar(&cfg.Node.BootTimeout, "boot-timeout", time.Minute, "how long a guest has to answer once its machine runs")
	flags.StringVar(&f.pauseOnExit, "pause-on-exit", pauseAtShutdown,
		"`when` to pause the sandboxes until the next start: shutdown, which asks systemd about the host, always or never")
	flags.IntVar(&cfg.Control.Default.VCPUs, "default-vcpus", 1, "the processors of a sandbox that asks for none")
	flags.Var((*bytesize.Size)(&cfg.Control.Default.MemBytes), "default-memory", "the memory of a sandbox that asks for none")
	flags.Var((*bytesize.Size)(&cfg.Control.Default.FSCapacityBytes), "default-disk",
		"the sparse writable disk of a sandbox that asks for none")
	flags.DurationVar(&cfg.Control.DefaultIdleTTL, "default-idle-ttl", 10*time.Minute,
		"pause a sandbox that asks for no timer once it has been idle this long; 0 for never")
	flags.DurationVar(&cfg.Control.DefaultDeleteAfter, "default-delete-after", 0,
		"delete a sandbox or interpreter that asks for no timer once it has been at rest this long (default: never)")
	flags.BoolVar(&cfg.Control.PrivatePorts, "private-ports", false,
		"require a token on every port of the sandboxes that E2B's SDKs make, which are otherwise public")
	flags.BoolVar(&cfg.Node.ShareDefault, "share-default-snapshot", false,
		"for users who trust each other: let their sandboxes of the default snapshot share a template and pages")
	flags.Float64Var(&cfg.Node.Capacity.MemoryOvercommit, "memory-overcommit", 16,
		"running sandboxes may have this many times the host's memory")
	flags.Float64Var(&cfg.Node.Capacity.CPUOvercommit, "cpu-overcommit", 64,
		"running sandboxes may have this many times the host's processors")
	flags.Var((*bytesize.Size)(&cfg.Node.Settings.DiskRate.Bytes), "disk-rate",
		"what each sandbox may read and write of its disk in a second (default: no limit)")
	flags.Int64Var(&cfg.Node.Settings.DiskRate.Operations, "disk-iops", 0,
		"the `count` of such reads and writes in a second (default: no limit)")
	flags.Var((*bytesize.Size)(&cfg.Node.Capacity.MinFreeDisk), "min-free-disk", "start no sandbox while less than this is free")
	flags.Var((*bytesize.Size)(&cfg.Node.CacheBytes), "cache-size",
		"the bound on unused root disks, templates and build steps (default: half the filesystem)")
	flags.Var((*bytesize.Size)(&cfg.Node.Capacity.PoolMinFreeMemory), "pool-min-free-memory",
		"warm pools shrink while the host has less than this available")
	flags.StringArrayVar(&f.mirrors, "registry-mirror", nil, "try a mirror before a registry: `HOST=URL` (repeatable)")
	flags.StringToStringVar(&cfg.Node.Images.Helpers, "credential-helper", nil,
		"get a registry's login from docker-credential-NAME, for every user: `HOST=NAME` (repeatable)")
	flags.BoolVar(&f.shareFiles, "share-files", true,
		"let a user's images share files across different layers; with false, a new image's guests can read only its own layers")
	flags.StringArrayVar(&cfg.Node.Images.Insecure, "insecure-registry", nil, "let this registry `HOST` speak plain HTTP (repeatable)")
	flags.StringVar(&cfg.Node.Images.Containerd, "containerd", "",
		"look for images in the containerd at this `socket` first; every user can use them")
	flags.StringVar(&cfg.Node.Images.ContainerdNamespace, "containerd-namespace", "default", "the containerd `namespace` to look in")
	f.cluster.add(flags)
	f.egress.add(flags)
	f.log.add(cmd)
	flags.BoolVar(&f.printEnv, "print-env", false, "once ready, print the variables that point the SDKs here, with the admin key")
	completeFlag(cmd, "vmm", server.AutoDriver, drivers.CloudHypervisor, drivers.QEMU)
	completeFlag(cmd, "root-device", string(vmm.RootAuto), string(vmm.RootPmem), string(vmm.RootBlock))
}

// serverConfig checks the flags, and returns the settings that they stand for.
func (f *serveFlags) serverConfig() (cfg server.Config, err error) {
	cfg = f.config
	cfg.Node.Images.OwnLayersOnly = !f.shareFiles
	cfg.Node.Images.Mirrors, err = parseMirrors(f.mirrors)
	if err != nil {
		return cfg, err
	}
	cfg.Node.RootDevice, err = vmm.ParseRootDevice(f.rootDevice)
	if err != nil {
		return cfg, err
	}
	for _, check := range []func() error{f.check, f.cluster.check, f.egress.check} {
		if err := check(); err != nil {
			return cfg, err
		}
	}
	cfg.Version = Version()
	cfg.Cluster = f.cluster.config
	cfg.Labels = labels(f.cluster.labels)
	cfg.Replicas = f.cluster.replicas
	cfg.EgressPolicy = f.egress.policy
	cfg.Node.Settings.ShareCores = !f.coreScheduling
	cfg.Node.Images.Reach = f.egress.pullReach()
	if cfg.Node.GuestBinary == "" {
		cfg.Node.GuestBinary, err = findGuestBinary()
	}
	return cfg, err
}

// parseMirrors returns the mirrors of each registry.
func parseMirrors(list []string) (map[string][]string, error) {
	mirrors := map[string][]string{}
	for _, mirror := range list {
		host, address, ok := strings.Cut(mirror, "=")
		if !ok {
			return nil, fmt.Errorf("--registry-mirror %s must be HOST=URL, like registry.example.com=https://mirror.example.com", mirror)
		}
		mirrors[host] = append(mirrors[host], address)
	}
	return mirrors, nil
}

func (f *serveFlags) check() error {
	cfg := &f.config
	diskRate := cfg.Node.Settings.DiskRate
	switch {
	case cfg.API.PublicURL != "" && !isBaseURL(cfg.API.PublicURL):
		return fmt.Errorf("--public-url %s must be a URL like https://warren.example.com", cfg.API.PublicURL)
	case cfg.API.ServiceDomain != "" && !domainName.MatchString(cfg.API.ServiceDomain):
		return fmt.Errorf("--service-domain %s must be a domain like boxes.example.net, with no scheme and no *", cfg.API.ServiceDomain)
	case (f.listen.tlsCert == "") != (f.listen.tlsKey == ""):
		return errors.New("--tls-cert and --tls-key go together")
	case !slices.Contains([]string{pauseAtShutdown, pauseAlways, pauseNever}, f.pauseOnExit):
		return fmt.Errorf("--pause-on-exit must be shutdown, always or never, and not %q", f.pauseOnExit)
	case !isLimit(diskRate.Bytes, minRate), !isLimit(f.egress.policy.Egress.Rate, minRate):
		return fmt.Errorf("--disk-rate and --egress-rate must be at least %s, or 0 for no limit", bytesize.Size(minRate))
	case !isLimit(diskRate.Operations, minOperations):
		return fmt.Errorf("--disk-iops must be at least %d, or 0 for no limit", minOperations)
	case !isTimer(cfg.Control.DefaultIdleTTL), !isTimer(cfg.Control.DefaultDeleteAfter):
		return errors.New("--default-idle-ttl and --default-delete-after must be whole seconds, up to 100 years, or 0 for never")
	case cfg.API.RequestRate < 0:
		return errors.New("--request-rate must be above zero, or 0 for no limit")
	case !slices.Contains([]ownfs.Mode{ownfs.Auto, ownfs.Always, ownfs.Never}, cfg.OwnFilesystem):
		return fmt.Errorf("--own-filesystem is %q; use auto, always or never", cfg.OwnFilesystem)
	case cfg.Dir == "":
		return fmt.Errorf("--data-dir is empty; the usual one is %s", defaultDataDir)
	// The negations also refuse NaN.
	case cfg.Node.BootTimeout <= 0, !(cfg.Node.Capacity.MemoryOvercommit > 0), !(cfg.Node.Capacity.CPUOvercommit > 0):
		return errors.New("--boot-timeout, --memory-overcommit and --cpu-overcommit must be above zero")
	case os.Geteuid() != 0:
		return errors.New("a node needs root, to give each sandbox a user, namespaces and a cgroup of its own; use sudo")
	}
	return nil
}

// isBaseURL reports whether text is a web URL that a path can be appended to.
func isBaseURL(text string) bool {
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || strings.ContainsAny(text, "?#@") {
		return false
	}
	return u.Scheme == "http" || u.Scheme == "https"
}

// isLimit reports whether a value is zero, for no limit, or high enough to be one.
func isLimit(value, least int64) bool {
	return value == 0 || value >= least
}

func isTimer(d time.Duration) bool {
	return d >= 0 && d <= maxTimer && d%time.Second == 0
}
