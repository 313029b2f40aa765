// Package cloudhypervisor is the production driver.
//
// It is implementation, and no part of Warren's Go API.
package cloudhypervisor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/chrelease"
	"github.com/warren-sandbox/warren/node/network"
	"github.com/warren-sandbox/warren/node/vmm"
	"github.com/warren-sandbox/warren/node/vmm/cloudhypervisor/internal/api"
)

// Name is the driver's name.
const Name = "cloud-hypervisor"

const (
	apiSocket   = "api.sock"
	vsockSocket = "vsock.sock"
	guestCID    = 3
	stateURL    = "file://" + vmm.StateDir
	// maxAnswerBytes bounds what is read of a response.
	maxAnswerBytes = 1 << 20
)

// Build is one executable of Cloud Hypervisor.
type Build struct {
	Path string
	// Version is the release that it says it is, and Digest the start of its SHA-256.
	Version, Digest string
}

type driver struct {
	build   Build
	methods Methods
}

// New returns a driver for a build.
func New(build Build, methods Methods) vmm.Driver { return driver{build, methods} }

// Parts returns what a driver was made of, or false if it is another hypervisor's.
func Parts(d vmm.Driver) (Build, Methods, bool) {
	own, ok := d.(driver)
	return own.build, own.methods, ok
}

func (d driver) Traits() vmm.Traits {
	traits := vmm.Traits{
		Name: Name, Version: d.build.Version, Build: d.build.Digest, Unrecorded: chrelease.Unrecorded, Methods: d.methods.String(),
		Isolates: true, Vsock: true, AnnouncesDevices: true, OverheadBytes: 128 << 20, MappingThread: "vmm",
		PmemFlaw: chrelease.PmemFlaw(d.build.Version), PmemWorks: d.methods.Pmem,
	}
	if d.methods.Reclaim == ReclaimBySkippingHoles {
		traits.MemoryOpensAmong = memoryOpensAmong
	}
	return traits
}

func (d driver) Command(vmm.Plan) (string, []string) {
	return d.build.Path, []string{"--api-socket", "path=" + apiSocket, "--seccomp", "true"}
}

func (d driver) Start(ctx context.Context, dir vmm.Dir, p vmm.Plan, loaded func(context.Context) error) error {
	c := connect(dir)
	if p.Origin != vmm.Clone {
		if err := d.boot(ctx, c, p); err != nil || loaded == nil {
			return err
		}
		// It has no memory until it boots.
		if err := check(c.PauseVM(ctx)); err != nil {
			return err
		}
		return resumeAfter(ctx, c, loaded)
	}
	if err := configureClone(dir, p.Settings); err != nil {
		return fmt.Errorf("apply the node's settings: %w", err)
	}
	mode := api.Copy
	if p.MapsMemory {
		mode = copyOnWrite
	}
	err := check(c.RestoreVM(ctx, api.RestoreConfig{SourceUrl: stateURL, MemoryRestoreMode: &mode, Resume: new(loaded == nil)}))
	if err == nil && loaded != nil {
		err = resumeAfter(ctx, c, loaded)
	}
	if err != nil {
		return err
	}
	if err := addImage(ctx, c, p); err != nil {
		return err
	}
	return addVolumes(ctx, c, p)
}

func resumeAfter(ctx context.Context, c *api.Client, work func(context.Context) error) error {
	if err := work(ctx); err != nil {
		return err
	}
	return check(c.ResumeVM(ctx))
}

func (d driver) boot(ctx context.Context, c *api.Client, p vmm.Plan) error {
	request := vmConfig{VmConfig: config(p)}
	if d.methods.GenerationID {
		request.Platform = &platformConfig{VMGenID: true}
	}
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	if err := check(c.CreateVMWithBody(ctx, "application/json", bytes.NewReader(body))); err != nil {
		return err
	}
	return check(c.BootVM(ctx))
}

// addImage gives the clone of a blank template those of its image's devices that it lacks.
func addImage(ctx context.Context, c *api.Client, p vmm.Plan) error {
	if !p.Blank {
		return nil
	}
	for _, device := range p.Image {
		if device == p.BlankPack {
			continue
		}
		var err error
		if p.RootOnPmem {
			err = check(c.AddPmem(ctx, pmem(device.File)))
		} else {
			err = check(c.AddDisk(ctx, readOnlyDisk(device.File)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// addVolumes gives a clone those that its saved machine didn't have.
func addVolumes(ctx context.Context, c *api.Client, p vmm.Plan) error {
	if !p.AddsVolumes {
		return nil
	}
	for _, disk := range volumes(p) {
		if err := check(c.AddDisk(ctx, disk)); err != nil {
			return err
		}
	}
	return nil
}

func volumes(p vmm.Plan) (disks []api.DiskConfig) {
	for i, v := range p.Volumes {
		disks = append(disks, api.DiskConfig{
			Path: new(vmm.VolumeFile(i)), ImageType: new(api.Raw), Readonly: new(v.ReadOnly), Serial: new(wire.VolumeSerial(i)),
			RateLimiterConfig: limiter(p.DiskRate),
		})
	}
	return disks
}

// These are newer than the API description that the client is generated from.
const copyOnWrite api.MemoryRestoreMode = "CopyOnWrite"

type vmConfig struct {
	api.VmConfig
	Platform *platformConfig `json:"platform,omitempty"`
}

type platformConfig struct {
	VMGenID bool `json:"vmgenid"`
}

func config(p vmm.Plan) api.VmConfig {
	disks := []api.DiskConfig{{Path: new(vmm.DiskFile), ImageType: new(api.Raw), RateLimiterConfig: limiter(p.DiskRate)}}
	c := api.VmConfig{
		Cpus: &api.CpusConfig{
			BootVcpus: p.Shape.VCPUs, MaxVcpus: p.Shape.VCPUs, Nested: new(false), CoreScheduling: new(coreScheduling(p.Settings)),
		},
		Memory:  memory(p),
		Payload: api.PayloadConfig{Kernel: new(vmm.KernelFile), Initramfs: new(vmm.InitramfsFile), Cmdline: &p.Cmdline},
		Disks:   &disks,
		// An unprivileged hypervisor can't change the tap, so it must find it as named here.
		// Releases differ in whether offloads are on by default.
		Net: &[]api.NetConfig{{
			Tap: new(network.TapName), Mac: new(network.GuestMAC), HostMac: new(network.HostMAC),
			OffloadCsum: new(true), OffloadTso: new(true), OffloadUfo: new(true),
		}},
		Vsock:   &api.VsockConfig{Cid: guestCID, Socket: vsockSocket},
		Balloon: &api.BalloonConfig{FreePageReporting: new(true)},
		Serial:  &api.SerialConfig{Mode: api.ConsoleModeTty},
		Console: &api.ConsoleConfig{Mode: api.ConsoleModeOff},
	}
	if p.Tools && p.Packed {
		disks = append(disks, readOnlyDisk(vmm.ToolsFile))
	}
	var mapped []api.PmemConfig
	for _, device := range p.Image {
		if p.RootOnPmem {
			mapped = append(mapped, pmem(device.File))
			c.Pmem = &mapped
		} else {
			disks = append(disks, readOnlyDisk(device.File))
		}
	}
	if p.Tools && !p.Packed {
		disks = append(disks, readOnlyDisk(vmm.ToolsFile))
	}
	disks = append(disks, volumes(p)...)
	return c
}

func pmem(path string) api.PmemConfig { return api.PmemConfig{File: path, DiscardWrites: new(true)} }

func readOnlyDisk(path string) api.DiskConfig {
	return api.DiskConfig{Path: &path, ImageType: new(api.Raw), Readonly: new(true)}
}

func (driver) Pause(ctx context.Context, dir vmm.Dir) error {
	return ensureState(ctx, connect(dir), api.Paused, (*api.Client).PauseVM)
}

func (driver) Resume(ctx context.Context, dir vmm.Dir) error {
	return ensureState(ctx, connect(dir), api.Running, (*api.Client).ResumeVM)
}

func (driver) Ping(ctx context.Context, dir vmm.Dir) error { return check(connect(dir).InfoVM(ctx)) }

// transition is a request that changes a machine's state.
type transition func(*api.Client, context.Context, ...api.RequestEditorFn) (*http.Response, error)

// ensureState makes a transition unless the machine is already in the state that it leads to, when the hypervisor would refuse it.
func ensureState(ctx context.Context, c *api.Client, want api.VmState, move transition) error {
	body, err := answer(c.InfoVM(ctx))
	if err != nil {
		return err
	}
	var info struct{ State api.VmState }
	if err := json.Unmarshal(body, &info); err != nil || info.State == want {
		return err
	}
	return check(move(c, ctx))
}

// Dial asks the hypervisor to join a connection to the agent's vsock port.
func (driver) Dial(ctx context.Context, dir vmm.Dir, _ *network.Namespace) (net.Conn, error) {
	conn, err := dir.Connect(ctx, vsockSocket)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	err = joinVsock(conn)
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func joinVsock(conn net.Conn) error {
	if _, err := fmt.Fprintf(conn, "CONNECT %d\n", wire.Port); err != nil {
		return err
	}
	// The agent says nothing until it is spoken to, so this reads no more than the line.
	line := make([]byte, 0, 32)
	for len(line) < cap(line) && !bytes.HasSuffix(line, []byte("\n")) {
		n, err := conn.Read(line[len(line):cap(line)])
		if err != nil {
			return fmt.Errorf("the agent isn't listening: %w", err)
		}
		line = line[:len(line)+n]
	}
	if !bytes.HasPrefix(line, []byte("OK ")) || !bytes.HasSuffix(line, []byte("\n")) {
		return fmt.Errorf("the hypervisor answered a vsock connection with %q", line)
	}
	return nil
}

// connect keeps no connection open, since the hypervisor takes only ten.
func connect(dir vmm.Dir) *api.Client {
	return &api.Client{Server: "http://localhost/api/v1/", Client: &http.Client{
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Transport: &http.Transport{
			DisableKeepAlives:  true,
			DisableCompression: true,
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				// A dial outlives its request, so it needs an end of its own.
				ctx, cancel := context.WithTimeout(ctx, time.Minute)
				defer cancel()
				return dir.Await(ctx, apiSocket)
			},
		},
	}}
}

func check(resp *http.Response, err error) error {
	_, err = answer(resp, err)
	return err
}

// answer returns a response's body, or the hypervisor's chain of causes.
func answer(resp *http.Response, err error) ([]byte, error) {
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxAnswerBytes))
	if err != nil || resp.StatusCode/100 == 2 {
		return body, err
	}
	var causes []string
	if json.Unmarshal(body, &causes) != nil {
		causes = []string{resp.Status, string(body)}
	}
	message := strings.Join(causes, ": ")
	return nil, errors.New(path.Base(resp.Request.URL.Path) + ": " + message[:min(len(message), 2000)])
}
