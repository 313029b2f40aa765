package e2b

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/control"
)

const (
	defaultTimeout     = 300
	defaultForkTimeout = 15
	maxSeconds         = 100 * 365 * 24 * 3600
)

func (s *Server) sandboxRoutes() map[string]operation {
	connecting := s.onSandbox(s.onOwner(s.connect, true))
	return map[string]operation{
		"POST /sandboxes":                      s.create,
		"POST /v2/sandboxes":                   s.create,
		"GET /v2/sandboxes":                    s.list,
		"GET /sandboxes/{id}":                  s.onSandbox(s.get),
		"DELETE /sandboxes/{id}":               s.onSandbox(s.kill),
		"POST /sandboxes/{id}/connect":         connecting,
		"POST /v2/sandboxes/{id}/connect":      connecting,
		"POST /sandboxes/{id}/timeout":         s.onSandbox(s.setTimeout),
		"POST /sandboxes/{id}/pause":           s.onSandbox(s.onOwner(s.pause, false)),
		"PUT /sandboxes/{id}/paused-retention": s.onSandbox(s.onOwner(s.setRetention, false)),
		"POST /sandboxes/{id}/fork":            s.onSandbox(s.onOwner(s.fork, false)),
		"GET /sandboxes/{id}/metrics":          s.onSandbox(s.onOwner(s.metrics, false)),
		"PUT /sandboxes/{id}/network":          s.onSandbox(s.onOwner(s.setNetwork, false)),
	}
}

// sandboxOperation is an [operation] on a sandbox that the caller can get inside.
type sandboxOperation func(http.ResponseWriter, *http.Request, control.Caller, control.Addressed) error

// onSandbox finds the sandbox before anything is parsed, so that a stranger gets a 404 whatever the request holds.
func (s *Server) onSandbox(op sandboxOperation) operation {
	return func(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
		sb, err := s.Control.Addresses.Get(caller, r.PathValue("id"))
		if err != nil {
			return err
		}
		s.NoteSandbox(w, sb.ID)
		return op(w, r, caller, sb)
	}
}

// onOwner has an operation done by the node that owns its sandbox. toStart says that it needs the sandbox to run.
func (s *Server) onOwner(op sandboxOperation, toStart bool) sandboxOperation {
	return func(w http.ResponseWriter, r *http.Request, caller control.Caller, sb control.Addressed) error {
		here, err := s.Relay.ToOwner(w, r, sb.ID, toStart)
		if err != nil || !here {
			return err
		}
		return op(w, r, caller, sb)
	}
}

// secondsIn checks a number of seconds, which is usual if it is left out.
func secondsIn(field string, given *int, least, usual int) (int, error) {
	seconds := valueOr(given, usual)
	if seconds < least || seconds > maxSeconds {
		return 0, warren.Invalidf(field, "%s must be from %d to %d seconds", field, least, maxSeconds)
	}
	return seconds, nil
}

func (s *Server) get(w http.ResponseWriter, r *http.Request, _ control.Caller, sb control.Addressed) error {
	_, err := reply.Query(r)
	return answer(w, http.StatusOK, s.detailOf(r, sb), err)
}

func (s *Server) list(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	query, err := reply.Query(r, "metadata", "state...", "template", "startedAfter", "order", "limit", "nextToken")
	if err != nil {
		return err
	}
	f, err := parseFilter(query)
	if err != nil {
		return err
	}
	if strings.Contains(f.template, ":") || control.IsID(f.template) {
		// One that doesn't exist has no sandboxes.
		from, _ := s.resolve(caller, query.Get("template"))
		f.build = from.snapshot.ID
		if from.ref != "" && f.build == "" {
			f.template = templateOf(from.ref)
		}
	}
	found := slices.DeleteFunc(s.Control.Addresses.List(caller), func(sb control.Addressed) bool { return !f.matches(sb) })
	return page(w, query, found,
		func(sb control.Addressed) position { return position{sb.CreatedAt, sb.ID} },
		func(sb control.Addressed) detail { return s.detailOf(r, sb) })
}

func (s *Server) kill(w http.ResponseWriter, r *http.Request, caller control.Caller, sb control.Addressed) error {
	if err := decode(w, r, &struct{}{}); err != nil {
		return err
	}
	return done(w, s.Control.Lifecycle.Delete(r.Context(), caller, sb.ID, false))
}

func (s *Server) connect(w http.ResponseWriter, r *http.Request, caller control.Caller, sb control.Addressed) error {
	var req struct {
		size
		Timeout *int  `json:"timeout"`
		Memory  *bool `json:"memory"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	seconds, err := secondsIn("timeout", req.Timeout, 0, defaultTimeout)
	if err != nil {
		return err
	}
	boot := !valueOr(req.Memory, true)
	if err := s.resize(r.Context(), caller, sb, req.size, boot); err != nil {
		return err
	}
	if err := s.Control.Lifecycle.Resume(r.Context(), caller, sb.ID, boot, max(seconds, 1)); err != nil {
		return err
	}
	status := http.StatusCreated
	if sb.Awake {
		status = http.StatusOK
	}
	opened, err := s.open(r, caller, sb.ID)
	return answer(w, status, opened, err)
}

// resize gives a sandbox that is about to boot another size.
func (s *Server) resize(ctx context.Context, caller control.Caller, sb control.Addressed, asked size, boot bool) error {
	settings, err := asked.settings()
	if err != nil || !asked.differsFrom(sb.Shape) {
		return err
	}
	if sb.Awake || sb.Paused && !boot {
		return fail(http.StatusBadRequest,
			"cpuCount and memoryMB can change only at a boot: pause the sandbox, and connect with memory set to false")
	}
	_, err = s.Control.Sandboxes.Update(ctx, caller, sb.ID, settings)
	return err
}

func (s *Server) setTimeout(w http.ResponseWriter, r *http.Request, caller control.Caller, sb control.Addressed) error {
	var req struct {
		Timeout *int `json:"timeout"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	seconds, err := secondsIn("timeout", req.Timeout, 0, -1)
	if err != nil {
		return err
	}
	if !sb.Awake && sb.Timeout.At.IsZero() {
		return fail(http.StatusNotFound, "sandbox %q is paused, so it has no timeout; connect to it", sb.Name)
	}
	return done(w, s.Control.Lifecycle.SetTimeout(r.Context(), caller, sb.ID, seconds))
}

func (s *Server) pause(w http.ResponseWriter, r *http.Request, caller control.Caller, sb control.Addressed) error {
	var req struct {
		Memory *bool `json:"memory"`
		// Every pause needs its guest to answer.
		RequireHealthyGuest bool `json:"requireHealthyGuest"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	if !sb.Awake && sb.Timeout.At.IsZero() {
		return fail(http.StatusConflict, "sandbox %q is already paused", sb.Name)
	}
	var err error
	if valueOr(req.Memory, true) && sb.Awake {
		err = s.Control.Lifecycle.Pause(r.Context(), caller, sb.ID)
	} else {
		// This also ends the deadline of one whose machine has ended.
		err = s.Control.Lifecycle.Stop(r.Context(), caller, sb.ID, true)
	}
	if errors.Is(err, warren.ErrConflict) {
		// To the SDKs, a conflict says that it is safely paused.
		return fail(http.StatusBadRequest, "%v", err)
	}
	return done(w, err)
}

// retention is pausedRetentionSeconds, in which null means for ever.
type retention struct {
	given   bool
	seconds *int
}

func (k *retention) UnmarshalJSON(data []byte) error {
	k.given = true
	if json.Unmarshal(data, &k.seconds) != nil {
		return warren.Invalidf("pausedRetentionSeconds", "pausedRetentionSeconds needs a whole number or null")
	}
	_, err := secondsIn("pausedRetentionSeconds", k.seconds, 1, 1)
	return err
}

// setting is nil if it was left out.
func (k *retention) setting() *int {
	if !k.given {
		return nil
	}
	return new(valueOr(k.seconds, 0))
}

func (s *Server) setRetention(w http.ResponseWriter, r *http.Request, caller control.Caller, sb control.Addressed) error {
	var req struct {
		Retention retention `json:"pausedRetentionSeconds"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	if !req.Retention.given {
		return warren.Invalidf("pausedRetentionSeconds", "pausedRetentionSeconds is missing; give a number, or null for ever")
	}
	_, err := s.Control.Sandboxes.Update(r.Context(), caller, sb.ID, control.Settings{DeleteAfterStopSeconds: req.Retention.setting()})
	return done(w, err)
}

func (s *Server) fork(w http.ResponseWriter, r *http.Request, caller control.Caller, sb control.Addressed) error {
	var req struct {
		Count   *int `json:"count"`
		Timeout *int `json:"timeout"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	seconds, err := secondsIn("timeout", req.Timeout, 0, defaultForkTimeout)
	if err != nil {
		return err
	}
	children, err := s.Control.Forks.CreateExposed(r.Context(), caller, sb.ID, valueOr(req.Count, 1), max(seconds, 1))
	if err != nil {
		return atCapacity(err, "sandboxes")
	}
	var results []map[string]any
	for _, child := range children {
		if opened, err := s.open(r, caller, child.ID); err != nil {
			results = append(results, map[string]any{"error": describe(err)})
		} else {
			results = append(results, map[string]any{"sandbox": opened})
		}
	}
	return answer(w, http.StatusCreated, results, nil)
}

func (s *Server) metrics(w http.ResponseWriter, r *http.Request, caller control.Caller, sb control.Addressed) error {
	query, err := reply.Query(r, "start", "end")
	if err != nil {
		return err
	}
	start, startErr := number(query, "start", 0, math.MaxInt64, 0)
	end, endErr := number(query, "end", 0, math.MaxInt64, math.MaxInt64)
	if err := cmp.Or(startErr, endErr); err != nil {
		return err
	}
	samples, err := s.Control.History.Samples(r.Context(), caller, sb.ID)
	shown := []map[string]any{}
	for _, m := range samples {
		if m.At.Unix() < start || m.At.Unix() > end {
			continue
		}
		shown = append(shown, map[string]any{
			"timestamp": m.At, "timestampUnix": m.At.Unix(), "cpuCount": m.VCPUs, "cpuUsedPct": min(100*m.CPUs/float64(m.VCPUs), 100),
			// The host can't tell a guest's cache from the rest of its memory.
			"memUsed": min(m.MemUsedBytes, m.MemBytes), "memTotal": m.MemBytes, "memCache": 0,
			"diskUsed": min(m.FSUsedBytes, m.FSCapacityBytes), "diskTotal": m.FSCapacityBytes,
		})
	}
	return answer(w, http.StatusOK, shown, err)
}

func (s *Server) setNetwork(w http.ResponseWriter, r *http.Request, caller control.Caller, sb control.Addressed) error {
	var req struct {
		egress
		AllowInternetAccess *bool `json:"allow_internet_access"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	config, err := req.over(sb.ProxyConfig, valueOr(req.AllowInternetAccess, true), s.secretNamer(caller))
	if err != nil {
		return err
	}
	_, err = s.Control.Sandboxes.Update(r.Context(), caller, sb.ID, control.Settings{ProxyConfig: config})
	return done(w, err)
}
