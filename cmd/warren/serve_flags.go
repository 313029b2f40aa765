package main

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/images/assets"
	"github.com/warren-sandbox/warren/internal/bytesize"
	"github.com/warren-sandbox/warren/node"
	"github.com/warren-sandbox/warren/node/drivers"
	"github.com/warren-sandbox/warren/node/vmm"
)

const (
	autoDriver = "auto"
	// Below these, a guest could take minutes to boot or to sync its disk.
	minRate, minOperations = 64 << 10, 10
	maxTimer               = 100 * 365 * 24 * time.Hour
)

var domainName = regexp.MustCompile(`(?i)^([a-z0-9-]+\.)*[a-z][a-z0-9-]*(:\d{1,5})?$`)

// serveFlags are a node's settings.
type serveFlags struct {
	node                                        node.Config
	shape                                       warren.Shape
	assetsDir, listen, publicURL, name, vmm     string
	tlsCert, tlsKey, serviceDomain, pauseOnExit string
	rootDevice                                  string
	coreScheduling                              bool
	mirrors                                     []string
	idleTTL, deleteAfter                        time.Duration
	requestRate                                 int
	printEnv, allowPlainHTTP                    bool
	egress                                      egressFlags
	cluster                                     clusterFlags
	log                                         logFlags
}

func serveCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "serve", Short: "Run a node", Args: arguments(0, 0),
		Long: `Run a node, as root. The first start writes an admin key to admin.key in the
data directory. Sandboxes keep running when the node ends, however it ends, and
the next start adopts them.`,
	}
	f := &serveFlags{shape: warren.Shape{MemBytes: 2 << 30, FSCapacityBytes: 16 << 30}}
	f.node.Capacity.MinFreeDisk, f.node.Capacity.PoolMinFreeMemory = 512<<20, 1<<30
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.node.Dir, "data-dir", localDataDir(), "the `directory` for the catalog, images and sandboxes")
	flags.StringVar(&f.assetsDir, "assets-dir", assets.DefaultDir, "the `directory` that \"warren setup\" filled")
	flags.StringVar(&f.listen, "listen", defaultListen, "the API's address, as `HOST:PORT`")
	flags.StringVar(&f.publicURL, "public-url", "", "the base of every `URL` returned (default: the request's own)")
	flags.StringVar(&f.serviceDomain, "service-domain", "", "serve sandboxes' ports on hosts under this `DOMAIN[:PORT]`, whose wildcard leads here (default: localhost)")
	flags.StringVar(&f.tlsCert, "tls-cert", "", "serve HTTPS with this PEM certificate `file`")
	flags.StringVar(&f.tlsKey, "tls-key", "", "the PEM key `file` of that certificate")
	flags.BoolVar(&f.allowPlainHTTP, "allow-plain-http", false, "serve without TLS on an address that is not loopback")
	flags.IntVar(&f.requestRate, "request-rate", 0, "the `count` of API requests that each user may send this node in a second (default: no limit)")
	flags.StringVar(&f.name, "name", "", "the node's name, fixed at its first start (default: the host's)")
	flags.StringVar(&f.vmm, "vmm", autoDriver, "auto, cloud-hypervisor or qemu; auto falls back to qemu only on a loopback address")
	flags.StringVar(&f.rootDevice, "root-device", string(vmm.RootAuto), "how guests get their image: pmem, block, or auto, which avoids a `device` with a known flaw")
	flags.BoolVar(&f.coreScheduling, "core-scheduling", true, "keep two sandboxes from running at once on the threads of one core")
	flags.StringVar(&f.node.GuestBinary, "guest-binary", "", "the `path` of warren-guest (default: beside warren, or on PATH)")
	flags.DurationVar(&f.node.BootTimeout, "boot-timeout", time.Minute, "how long a guest has to answer once its machine runs")
	flags.StringVar(&f.pauseOnExit, "pause-on-exit", pauseAtShutdown, "`when` to pause the sandboxes until the next start: shutdown, which asks systemd about the host, always or never")
	flags.IntVar(&f.shape.VCPUs, "default-vcpus", 1, "the processors of a sandbox that asks for none")
	flags.Var((*bytesize.Size)(&f.shape.MemBytes), "default-memory", "the memory of a sandbox that asks for none")
	flags.Var((*bytesize.Size)(&f.shape.FSCapacityBytes), "default-disk", "the sparse writable disk of a sandbox that asks for none")
	flags.DurationVar(&f.idleTTL, "default-idle-ttl", 10*time.Minute, "pause a sandbox that asks for no timer once it has been idle this long; 0 for never")
	flags.DurationVar(&f.deleteAfter, "default-delete-after", 0,
		"delete a sandbox or interpreter that asks for no timer once it has been at rest this long (default: never)")
	flags.BoolVar(&f.node.ShareDefault, "share-default-snapshot", false,
		"for users who trust each other: let their sandboxes of the default snapshot share a template and pages")
	flags.Float64Var(&f.node.Capacity.MemoryOvercommit, "memory-overcommit", 16, "running sandboxes may have this many times the host's memory")
	flags.Float64Var(&f.node.Capacity.CPUOvercommit, "cpu-overcommit", 64, "running sandboxes may have this many times the host's processors")
	flags.Var((*bytesize.Size)(&f.node.Settings.DiskRate.Bytes), "disk-rate", "what each sandbox may read and write of its disk in a second (default: no limit)")
	flags.Int64Var(&f.node.Settings.DiskRate.Operations, "disk-iops", 0, "the `count` of such reads and writes in a second (default: no limit)")
	flags.Var((*bytesize.Size)(&f.node.Capacity.MinFreeDisk), "min-free-disk", "start no sandbox while less than this is free")
	flags.Var((*bytesize.Size)(&f.node.CacheBytes), "cache-size", "the bound on layers, unused root disks, templates and build steps (default: half the filesystem)")
	flags.Var((*bytesize.Size)(&f.node.Capacity.PoolMinFreeMemory), "pool-min-free-memory", "warm pools shrink while the host has less than this available")
	flags.StringArrayVar(&f.mirrors, "registry-mirror", nil, "try a mirror before a registry: `HOST=URL` (repeatable)")
	flags.StringArrayVar(&f.node.Images.Insecure, "insecure-registry", nil, "let this registry `HOST` speak plain HTTP (repeatable)")
	flags.StringVar(&f.node.Images.Containerd, "containerd", "", "look for images in the containerd at this `socket` first; every user can use them")
	flags.StringVar(&f.node.Images.ContainerdNamespace, "containerd-namespace", "default", "the containerd `namespace` to look in")
	f.cluster.add(flags)
	f.egress.add(flags)
	f.log.add(cmd)
	flags.BoolVar(&f.printEnv, "print-env", false, "once ready, print the variables that point the SDKs here, with the admin key")
	_ = cmd.RegisterFlagCompletionFunc("vmm", cobra.FixedCompletions([]string{autoDriver, drivers.CloudHypervisor, drivers.QEMU}, cobra.ShellCompDirectiveNoFileComp))
	_ = cmd.RegisterFlagCompletionFunc("root-device", cobra.FixedCompletions(
		[]string{string(vmm.RootAuto), string(vmm.RootPmem), string(vmm.RootBlock)}, cobra.ShellCompDirectiveNoFileComp))
	withConfigFile(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if f.node.Log, err = f.log.open(cmd.ErrOrStderr()); err != nil {
			return err
		}
		if err := f.check(); err != nil {
			return err
		}
		return f.serve(cmd)
	}
	return cmd
}

func (f *serveFlags) check() (err error) {
	f.node.Images.Mirrors = map[string][]string{}
	for _, mirror := range f.mirrors {
		host, address, ok := strings.Cut(mirror, "=")
		if !ok {
			return fmt.Errorf("--registry-mirror %s must be HOST=URL, like registry.example.com=https://mirror.example.com", mirror)
		}
		f.node.Images.Mirrors[host] = append(f.node.Images.Mirrors[host], address)
	}
	if f.node.RootDevice, err = vmm.ParseRootDevice(f.rootDevice); err != nil {
		return err
	}
	f.node.Settings.ShareCores = !f.coreScheduling
	public, err := url.Parse(f.publicURL)
	switch {
	case f.publicURL != "" && (err != nil || public.Host == "" || public.Scheme != "http" && public.Scheme != "https" || strings.ContainsAny(f.publicURL, "?#@")):
		return fmt.Errorf("--public-url %s must be a URL like https://warren.example.com", f.publicURL)
	case f.serviceDomain != "" && !domainName.MatchString(f.serviceDomain):
		return fmt.Errorf("--service-domain %s must be a domain like boxes.example.net, with no scheme and no *", f.serviceDomain)
	case (f.tlsCert == "") != (f.tlsKey == ""):
		return errors.New("--tls-cert and --tls-key go together")
	case !slices.Contains([]string{pauseAtShutdown, pauseAlways, pauseNever}, f.pauseOnExit):
		return fmt.Errorf("--pause-on-exit must be shutdown, always or never, and not %q", f.pauseOnExit)
	case f.node.Settings.DiskRate.Bytes != 0 && f.node.Settings.DiskRate.Bytes < minRate, f.egress.gate.Egress.Rate != 0 && f.egress.gate.Egress.Rate < minRate:
		return fmt.Errorf("--disk-rate and --egress-rate must be at least %s, or 0 for no limit", bytesize.Size(minRate))
	case f.node.Settings.DiskRate.Operations != 0 && f.node.Settings.DiskRate.Operations < minOperations:
		return fmt.Errorf("--disk-iops must be at least %d, or 0 for no limit", minOperations)
	case !isTimer(f.idleTTL), !isTimer(f.deleteAfter):
		return errors.New("--default-idle-ttl and --default-delete-after must be whole seconds, up to 100 years, or 0 for never")
	case f.requestRate < 0:
		return errors.New("--request-rate must be above zero, or 0 for no limit")
	case f.node.Dir == "":
		return fmt.Errorf("--data-dir is empty; the usual one is %s", defaultDataDir)
	case f.node.BootTimeout <= 0, !(f.node.Capacity.MemoryOvercommit > 0), !(f.node.Capacity.CPUOvercommit > 0):
		return errors.New("--boot-timeout, --memory-overcommit and --cpu-overcommit must be above zero")
	case os.Geteuid() != 0:
		return errors.New("a node needs root, to give each sandbox a user, namespaces and a cgroup of its own; use sudo")
	}
	if err := cmp.Or(f.cluster.check(), f.egress.check()); err != nil {
		return err
	}
	f.node.Images.Reach = f.egress.pullReach()
	f.node.Capacity.DefaultDisk = f.shape.FSCapacityBytes
	if f.node.GuestBinary == "" {
		f.node.GuestBinary, err = findGuestBinary()
		return err
	}
	return nil
}

func isTimer(d time.Duration) bool {
	return d >= 0 && d <= maxTimer && d%time.Second == 0
}

func findGuestBinary() (string, error) {
	const name = "warren-guest"
	self, err := os.Executable()
	if err != nil {
		return "", err
	}
	for _, place := range []string{filepath.Join(filepath.Dir(self), name), name} {
		if path, err := exec.LookPath(place); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is neither beside %s nor on PATH; `make build` builds both", name, self)
}
