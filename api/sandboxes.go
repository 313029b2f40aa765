package api

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"strconv"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/control"
)

const (
	maxCreateWait  = 24 * time.Hour
	maxBatchDelete = 1000
)

var sandboxStatuses = []string{
	string(warren.SandboxProvisioning), string(warren.SandboxReady), string(warren.SandboxStopped),
	string(warren.SandboxFailed), string(warren.SandboxDeleting), string(warren.SandboxUnreachable),
}

var sandboxListing = listing[warren.Sandbox]{
	key: "sandboxes", statuses: sandboxStatuses, extra: []string{"shared"},
	facts: func(sb warren.Sandbox) facts {
		return facts{sb.ID, sb.Name, string(sb.Status), sb.CreatedBy, sb.CreatedAt, sb.Labels}
	},
	columns: map[string]func(warren.Sandbox) string{
		"stopped_at":                func(sb warren.Sandbox) string { return sortableTime(*cmp.Or(sb.StoppedAt, new(time.Time))) },
		"idle_ttl_seconds":          func(sb warren.Sandbox) string { return sortableInt(sb.IdleTTLSeconds) },
		"delete_after_stop_seconds": func(sb warren.Sandbox) string { return sortableInt(sb.DeleteAfterStopSeconds) },
	},
}

func (s *server) sandboxRoutes() map[string]operation {
	return map[string]operation{
		"POST /boxes":                      s.createSandbox,
		"GET /boxes":                       s.listSandboxes,
		"POST /boxes/batch-delete":         s.deleteSandboxes,
		"GET /boxes/{box}":                 s.onSandbox(s.getSandbox),
		"PATCH /boxes/{box}":               s.onSandbox(s.onOwner(s.updateSandbox)),
		"DELETE /boxes/{box}":              s.onSandbox(s.deleteSandbox),
		"GET /boxes/{box}/status":          s.onSandbox(s.sandboxStatus),
		"POST /boxes/{box}/start":          s.onSandbox(s.toStart(s.startSandbox)),
		"POST /boxes/{box}/stop":           s.onSandbox(s.onOwner(s.stopSandbox)),
		"POST /boxes/{box}/pause":          s.onSandbox(s.onOwner(s.pauseSandbox)),
		"POST /boxes/{box}/move":           s.onSandbox(s.onOwner(s.moveSandbox)),
		"POST /boxes/{box}/fork":           s.onSandbox(s.onOwner(s.forkSandbox)),
		"POST /boxes/{box}/restore":        s.onSandbox(s.onOwner(s.restoreSandbox)),
		"POST /boxes/{box}/snapshot":       s.onSandbox(s.onOwner(s.captureSnapshot)),
		"POST /boxes/{box}/service-url":    s.onSandbox(s.createServiceURL),
		"GET /boxes/{box}/service-urls":    s.onSandbox(s.listServices),
		"DELETE /boxes/{box}/service-urls": s.onSandbox(s.revokeURLs),
		"POST /boxes/{box}/download-url":   s.onSandbox(s.createDownloadURL),
		"PUT /boxes/{box}/users/{user}":    s.onSandbox(s.shareSandbox),
		"DELETE /boxes/{box}/users/{user}": s.onSandbox(s.unshareSandbox),
		"GET /boxes/{box}/console":         s.onSandbox(s.onOwner(s.console)),
	}
}

// sandboxOperation is an [operation] on a sandbox that the caller can see.
type sandboxOperation func(http.ResponseWriter, *http.Request, control.Caller, warren.Sandbox) error

// onSandbox finds the sandbox before anything is parsed, so that a stranger
// gets a 404 whatever the request holds.
func (s *server) onSandbox(op sandboxOperation) operation {
	return func(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
		sb, err := s.Control.Sandboxes.Get(caller, r.PathValue("box"))
		if err != nil {
			return err
		}
		noteSandbox(w, sb.ID)
		return op(w, r, caller, sb)
	}
}

// located fills in the URL that clients keep, which holds the id so as to outlast a rename.
func (s *server) located(r *http.Request, sb warren.Sandbox) warren.Sandbox {
	sb.DataplaneURL, sb.RuleOfTwo = s.base(r)+prefix+"/"+sb.ID, s.Control.Sandboxes.RuleOfTwo(sb.ID)
	return sb
}

type createRequest struct {
	control.Settings
	SnapshotID    string               `json:"snapshot_id"`
	SnapshotName  string               `json:"snapshot_name"`
	Snapshot      string               `json:"snapshot"`
	Architecture  string               `json:"architecture"`
	Node          string               `json:"node"`
	EnvVars       map[string]string    `json:"env_vars"`
	Labels        map[string]string    `json:"labels"`
	Persistent    *bool                `json:"persistent"`
	RestoreMemory *bool                `json:"restore_memory"`
	RunEntrypoint bool                 `json:"run_entrypoint"`
	WaitForReady  *bool                `json:"wait_for_ready"`
	Timeout       float64              `json:"timeout"`
	Proxy         proxyConfig          `json:"proxy_config"`
	Volumes       []warren.VolumeMount `json:"volumes"`
	Mounts        mountConfig          `json:"mount_config"`

	AccessDelegation     unsupported `json:"access_delegation"`
	NestedVirtualization unsupported `json:"nested_virtualization"`
	TagValueIDs          unsupported `json:"tag_value_ids"`
}

func isFalse(b *bool) bool { return b != nil && !*b }

func (req createRequest) check() error {
	named := 0
	for _, ref := range []string{req.SnapshotID, req.SnapshotName, req.Snapshot} {
		named += min(len(ref), 1)
	}
	switch {
	case named > 1:
		return warren.Invalidf("snapshot_id", "give only one of snapshot_id, snapshot_name and snapshot")
	case req.SnapshotID != "" && !control.IsID(req.SnapshotID):
		return warren.Invalidf("snapshot_id", "snapshot_id must be a UUID; put a name in snapshot_name")
	case req.Timeout < 0 || req.Timeout > maxCreateWait.Seconds():
		return warren.Invalidf("timeout", "timeout must be from 0 to %.0f seconds", maxCreateWait.Seconds())
	}
	return nil
}

func (s *server) createSandbox(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	var req createRequest
	if err := decodeRefusing(w, r, &req); err != nil {
		return err
	}
	if err := req.check(); err != nil {
		return err
	}
	if req.Name != nil && *req.Name == "" {
		req.Name = nil
	}
	req.RunConfig = warren.RunConfig{EnvVars: req.EnvVars}.With(req.RunConfig)
	req.ProxyConfig = req.Proxy.config
	sb, err := s.Control.Creator.Create(r.Context(), caller, control.NewSandbox{
		Settings:       req.Settings,
		Snapshot:       req.SnapshotID + req.SnapshotName + req.Snapshot,
		Architecture:   req.Architecture,
		Node:           req.Node,
		Labels:         req.Labels,
		Volumes:        req.Volumes,
		MountConfig:    req.Mounts.config,
		Ephemeral:      isFalse(req.Persistent),
		RestoreMemory:  req.RestoreMemory,
		RunEntrypoint:  req.RunEntrypoint,
		NoWait:         isFalse(req.WaitForReady),
		Timeout:        time.Duration(req.Timeout * float64(time.Second)),
		IdempotencyKey: r.Header.Get("Idempotency-Key"),
	})
	noteSandbox(w, sb.ID)
	return answer(w, http.StatusCreated, s.located(r, sb), err)
}

func (s *server) listSandboxes(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	return sandboxListing.serve(w, r, caller.User, func(allUsers bool) (shown []warren.Sandbox, err error) {
		shared, err := boolean(r.URL.Query(), "shared")
		if err != nil {
			return nil, err
		}
		list, err := s.Control.Sandboxes.List(caller, allUsers)
		if shared {
			list = s.Control.Sharing.List(caller)
		}
		for _, sb := range list {
			shown = append(shown, s.located(r, sb))
		}
		return shown, err
	})
}

func (s *server) getSandbox(w http.ResponseWriter, r *http.Request, caller control.Caller, sb warren.Sandbox) error {
	err := s.waitingForCopies(r, func(ctx context.Context) (err error) {
		sb, err = s.Control.Sandboxes.AwaitReplicas(ctx, caller, sb.ID)
		return err
	})
	return answer(w, http.StatusOK, s.located(r, sb), err)
}

// waitingForCopies calls wait if the request asks for that, with a context that ends when its time is up.
func (s *server) waitingForCopies(r *http.Request, wait func(context.Context) error) error {
	seconds, err := number(r.URL.Query(), "wait_replicated", 0, maxWaitSeconds, 0)
	if seconds == 0 {
		return err
	}
	ctx, cancel := context.WithTimeout(r.Context(), time.Duration(seconds)*time.Second)
	defer cancel()
	defer context.AfterFunc(s.Closing, cancel)()
	return wait(ctx)
}

func (s *server) sandboxStatus(w http.ResponseWriter, _ *http.Request, _ control.Caller, sb warren.Sandbox) error {
	return answer(w, http.StatusOK, map[string]any{"status": sb.Status, "status_message": sb.StatusMessage}, nil)
}

func (s *server) updateSandbox(w http.ResponseWriter, r *http.Request, caller control.Caller, sb warren.Sandbox) error {
	var req struct {
		control.Settings
		Start bool        `json:"start"`
		Proxy proxyConfig `json:"proxy_config"`

		TagValueIDs unsupported `json:"tag_value_ids"`
	}
	if err := decodeRefusing(w, r, &req); err != nil {
		return err
	}
	req.ProxyConfig = req.Proxy.config
	sb, err := s.Control.Sandboxes.Update(r.Context(), caller, sb.ID, req.Settings)
	if err == nil && req.Start {
		sb, err = s.Control.Lifecycle.Start(r.Context(), caller, sb.ID, false)
	}
	return answer(w, http.StatusOK, s.located(r, sb), err)
}

func (s *server) startSandbox(w http.ResponseWriter, r *http.Request, caller control.Caller, sb warren.Sandbox) error {
	var req struct {
		RestoreMemory *bool `json:"restore_memory"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	sb, err := s.Control.Lifecycle.Start(r.Context(), caller, sb.ID, isFalse(req.RestoreMemory))
	return answer(w, http.StatusAccepted, s.located(r, sb), err)
}

func (s *server) stopSandbox(w http.ResponseWriter, r *http.Request, caller control.Caller, sb warren.Sandbox) error {
	var req struct {
		PreserveMemory *bool `json:"preserve_memory"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	if req.PreserveMemory != nil && *req.PreserveMemory {
		return done(w, s.Control.Lifecycle.Pause(r.Context(), caller, sb.ID))
	}
	return done(w, s.Control.Lifecycle.Stop(r.Context(), caller, sb.ID, req.PreserveMemory != nil))
}

func (s *server) deleteSandbox(w http.ResponseWriter, r *http.Request, caller control.Caller, sb warren.Sandbox) error {
	q, err := reply.Query(r, "force")
	if err != nil {
		return err
	}
	force, err := boolean(q, "force")
	if err != nil {
		return err
	}
	if err := reply.Decode(w, r, &struct{}{}); err != nil {
		return err
	}
	return done(w, s.Control.Lifecycle.Delete(r.Context(), caller, sb.ID, force))
}

func (s *server) deleteSandboxes(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	var req struct {
		Names []string `json:"names"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	if len(req.Names) > maxBatchDelete {
		return warren.Invalidf("names", "names may list up to %d sandboxes", maxBatchDelete)
	}
	deleted, skipped := []string{}, []map[string]string{}
	for i, err := range s.Control.Lifecycle.DeleteMany(r.Context(), caller, req.Names) {
		if err == nil {
			deleted = append(deleted, req.Names[i])
		} else {
			skipped = append(skipped, map[string]string{"name": req.Names[i], "reason": err.Error()})
		}
	}
	return answer(w, http.StatusOK, map[string]any{"deleted": deleted, "skipped": skipped}, nil)
}

func (s *server) console(w http.ResponseWriter, r *http.Request, caller control.Caller, sb warren.Sandbox) error {
	q, err := reply.Query(r, "offset")
	if err != nil {
		return err
	}
	offset, err := number(q, "offset", 0, math.MaxInt64, 0)
	if err != nil {
		return err
	}
	data, next, err := s.Control.Guests.Console(caller, sb.ID, offset)
	if err != nil {
		return err
	}
	// A guest wrote this, so no browser may take it for a page.
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("X-Warren-Next-Offset", strconv.FormatInt(next, 10))
	_, _ = w.Write(data)
	return nil
}
