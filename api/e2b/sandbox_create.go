package e2b

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/control"
)

// maxMegabytes keeps a size in bytes from overflowing.
const maxMegabytes = 1 << 40

// size is that of a machine. What is left out is the template's.
type size struct {
	CPUCount *int   `json:"cpuCount"`
	MemoryMB *int64 `json:"memoryMB"`
}

func (z size) settings() (settings control.Settings, _ error) {
	settings.VCPUs = z.CPUCount
	if valueOr(z.CPUCount, 1) < 1 {
		return settings, warren.Invalidf("cpuCount", "cpuCount must be at least 1")
	}
	if z.MemoryMB == nil {
		return settings, nil
	}
	if *z.MemoryMB < 1 || *z.MemoryMB > maxMegabytes {
		return settings, warren.Invalidf("memoryMB", "memoryMB must be from 1 to %d", int64(maxMegabytes))
	}
	settings.MemBytes = new(*z.MemoryMB << 20)
	return settings, nil
}

func (z size) differsFrom(shape warren.Shape) bool {
	return valueOr(z.CPUCount, shape.VCPUs) != shape.VCPUs || valueOr(z.MemoryMB, shape.MemBytes>>20) != shape.MemBytes>>20
}

type volumeMount struct {
	Name string `json:"name"`
	Path string `json:"path"`
}

type createRequest struct {
	size
	TemplateID   string            `json:"templateID"`
	Metadata     map[string]string `json:"metadata"`
	EnvVars      map[string]string `json:"envVars"`
	VolumeMounts []volumeMount     `json:"volumeMounts"`

	Timeout         *int  `json:"timeout"`
	AutoPause       bool  `json:"autoPause"`
	AutoPauseMemory *bool `json:"autoPauseMemory"`
	AutoResume      struct {
		Enabled bool `json:"enabled"`
	} `json:"autoResume"`
	Retention retention `json:"pausedRetentionSeconds"`

	AllowInternetAccess *bool   `json:"allow_internet_access"`
	Network             network `json:"network"`
	IAM                 struct {
		Tokens map[string]any `json:"tokens"`
	} `json:"iam"`

	// Every sandbox is secure, which the SDKs follow whatever they asked.
	Secure bool `json:"secure"`
	// The SDK itself starts the gateway with this, and fails if the template has none.
	MCP any `json:"mcp"`
}

func (req createRequest) deadline() (warren.Timeout, error) {
	seconds, err := secondsIn("timeout", req.Timeout, 0, defaultTimeout)
	t := warren.Timeout{Action: warren.TimeoutDelete, Seconds: max(seconds, 1), AutoResume: req.AutoResume.Enabled}
	switch {
	case req.AutoPause && valueOr(req.AutoPauseMemory, true):
		t.Action = warren.TimeoutPause
	case req.AutoPause && t.AutoResume:
		return t, warren.Invalidf("autoResume", "autoResume needs the memory, so autoPauseMemory can't be false")
	case req.AutoPause:
		t.Action = warren.TimeoutStop
	}
	return t, err
}

// describe returns all of a new sandbox that doesn't depend on its template.
func (req createRequest) describe() (n control.NewSandbox, err error) {
	if len(req.IAM.Tokens) > 0 {
		return n, unsupported("iam", "store a key as a secret, and name it in network.rules")
	}
	for name, value := range req.EnvVars {
		if strings.Contains(value, placeholderStart) {
			return n, unsupported(fmt.Sprintf("a placeholder in envVars, as %.80q has", name), "name the secret in network.rules")
		}
	}
	n.Settings, err = req.settings()
	if err != nil {
		return n, err
	}
	n.Deadline, err = req.deadline()
	if err != nil {
		return n, err
	}
	n.Exposure, err = req.Network.exposure()
	if err != nil {
		return n, err
	}
	n.Labels = req.Metadata
	n.RunConfig.EnvVars = req.EnvVars
	n.DeleteAfterStopSeconds = req.Retention.setting()
	for _, mount := range req.VolumeMounts {
		n.Volumes = append(n.Volumes, warren.VolumeMount{Volume: mount.Name, MountPath: mount.Path})
	}
	return n, nil
}

func (s *Server) create(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	var req createRequest
	if err := decode(w, r, &req); err != nil {
		return err
	}
	n, err := req.describe()
	if err != nil {
		return err
	}
	from, err := s.resolve(caller, cmp.Or(req.TemplateID, baseTemplate))
	if err != nil {
		return err
	}
	n.Snapshot, n.RunConfig.User = from.ref, from.user
	// A template's start command runs again after a boot. The processes of a sandbox's snapshot would be lost.
	n.BootIfResized = from.snapshot.SourceSandboxID == ""
	n.ProxyConfig, err = req.Network.from(from.snapshot.ProxyConfig, valueOr(req.AllowInternetAccess, true), s.secretNamer(caller))
	if err != nil {
		return err
	}
	n.IdempotencyKey = r.Header.Get("Idempotency-Key")

	sb, err := s.Control.Creator.Create(r.Context(), caller, n)
	if errors.Is(err, warren.ErrOverQuota) && slices.ContainsFunc(s.Control.Addresses.List(caller), isAwake) {
		err = atCapacity(err, "sandboxes")
	}
	if err != nil {
		return err
	}
	s.NoteSandbox(w, sb.ID)
	opened, err := s.open(r, caller, sb.ID)
	return answer(w, http.StatusCreated, opened, err)
}

func isAwake(sb control.Addressed) bool { return sb.Awake }
