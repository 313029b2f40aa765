package e2b

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/control"
)

const (
	// daemonVersion is the release of E2B's daemon whose features the SDKs may use.
	daemonVersion = "0.6.4"

	running = "running"
	paused  = "paused"
)

// never is the end of a sandbox that has no timeout.
var never = time.Date(2200, time.January, 1, 0, 0, 0, 0, time.UTC)

// summary is what every answer says of a sandbox.
type summary struct {
	SandboxID   string `json:"sandboxID"`
	TemplateID  string `json:"templateID"`
	Alias       string `json:"alias"`
	ClientID    string `json:"clientID"`
	EnvdVersion string `json:"envdVersion"`
	Domain      string `json:"domain"`
	CPUCount    int    `json:"cpuCount"`
	MemoryMB    int64  `json:"memoryMB"`
}

func (s *Server) summaryOf(r *http.Request, sb control.Addressed) summary {
	template := templateOf(sb.SnapshotName)
	return summary{
		SandboxID: sb.Address, TemplateID: template, Alias: template, ClientID: "warren", EnvdVersion: daemonVersion,
		Domain: s.hosts.domainFor(s.Base(r)), CPUCount: sb.VCPUs, MemoryMB: sb.MemBytes >> 20,
	}
}

// opened is a sandbox with the tokens that get inside it.
type opened struct {
	summary
	AccessToken  string `json:"envdAccessToken"`
	TrafficToken string `json:"trafficAccessToken"`
}

func (s *Server) open(r *http.Request, caller control.Caller, id string) (opened, error) {
	sb, err := s.Control.Addresses.Get(caller, id)
	if err != nil {
		return opened{}, err
	}
	tokens, err := s.Control.Addresses.Tokens(r.Context(), caller, id)
	return opened{s.summaryOf(r, sb), tokens.Access, tokens.Traffic}, err
}

type detail struct {
	summary
	State               string            `json:"state"`
	StartedAt           time.Time         `json:"startedAt"`
	EndAt               time.Time         `json:"endAt"`
	DiskSizeMB          int64             `json:"diskSizeMB"`
	Retention           *int              `json:"pausedRetentionSeconds"`
	ExpiresAt           *time.Time        `json:"expiresAt"`
	Metadata            map[string]string `json:"metadata,omitempty"`
	AllowInternetAccess bool              `json:"allowInternetAccess"`
	Network             network           `json:"network"`
	Lifecycle           map[string]any    `json:"lifecycle"`
	VolumeMounts        []volumeMount     `json:"volumeMounts,omitempty"`
}

func stateOf(sb control.Addressed) string {
	if sb.Awake {
		return running
	}
	return paused
}

func (s *Server) detailOf(r *http.Request, sb control.Addressed) detail {
	d := detail{
		summary: s.summaryOf(r, sb), State: stateOf(sb), StartedAt: sb.CreatedAt, EndAt: cmp.Or(sb.Timeout.At, never),
		DiskSizeMB: sb.FSCapacityBytes >> 20, Metadata: sb.Labels, Network: networkOf(sb),
		Lifecycle: map[string]any{"autoResume": sb.Timeout.AutoResume, "onTimeout": "pause"},
	}
	d.AllowInternetAccess = len(d.Network.AllowOut) > 0 || !slices.Contains(d.Network.DenyOut, allTraffic)
	if sb.Timeout.Action == warren.TimeoutDelete {
		d.Lifecycle["onTimeout"] = "kill"
	}
	if sb.DeleteAfterStopSeconds != 0 {
		d.Retention = &sb.DeleteAfterStopSeconds
	}
	if !sb.Awake && sb.StoppedAt != nil {
		d.EndAt = *sb.StoppedAt
		if d.Retention != nil {
			d.ExpiresAt = new(d.EndAt.Add(time.Duration(*d.Retention) * time.Second))
		}
	}
	if !sb.Awake && !sb.Timeout.At.IsZero() && (d.ExpiresAt == nil || sb.Timeout.At.Before(*d.ExpiresAt)) {
		d.ExpiresAt = &sb.Timeout.At
	}
	for _, v := range sb.Volumes {
		d.VolumeMounts = append(d.VolumeMounts, volumeMount{v.VolumeName, v.MountPath})
	}
	return d
}

// filter picks the sandboxes of a list.
type filter struct {
	metadata map[string]string
	states   []string
	// template is a name, and build the id of one of its snapshots.
	template, build string
	since           time.Time
}

func parseFilter(query url.Values) (f filter, err error) {
	f.states = listIn(query, "state")
	for _, state := range f.states {
		if state != running && state != paused {
			return f, warren.Invalidf("state", "state takes running and paused, and not %.40q", state)
		}
	}
	f.template = strings.ToLower(query.Get("template"))
	if query.Has("startedAfter") {
		if f.since, err = time.Parse(time.RFC3339, query.Get("startedAfter")); err != nil {
			return f, warren.Invalidf("startedAfter", "startedAfter must be a time like 2030-01-02T15:04:05Z")
		}
	}
	f.metadata, err = parseMetadata(query.Get("metadata"))
	return f, err
}

// parseMetadata reads a query whose keys and values were escaped before they were put in it.
func parseMetadata(text string) (map[string]string, error) {
	pairs, err := url.ParseQuery(text)
	metadata := map[string]string{}
	for key, values := range pairs {
		key, keyErr := url.PathUnescape(key)
		value, valueErr := url.PathUnescape(values[0])
		err = cmp.Or(err, keyErr, valueErr)
		metadata[key] = value
	}
	if err != nil {
		return nil, warren.Invalidf("metadata", "metadata must be a query like key=value, with each key and value escaped twice: %w", err)
	}
	return metadata, nil
}

func (f filter) matches(sb control.Addressed) bool {
	for key, wanted := range f.metadata {
		if value, ok := sb.Labels[key]; !ok || value != wanted {
			return false
		}
	}
	inState := len(f.states) == 0 || slices.Contains(f.states, stateOf(sb))
	ofTemplate := f.template == "" || f.template == templateOf(sb.SnapshotName) || f.build != "" && f.build == sb.SnapshotID
	return inState && ofTemplate && !sb.CreatedAt.Before(f.since)
}
