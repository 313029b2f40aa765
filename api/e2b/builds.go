package e2b

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/api/internal/transfer"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/node/blueprint"
)

const (
	maxLogPage = 1000
	// Nodes that open builds of one name at once give way to each other, and try again.
	openTries  = 5
	openJitter = 200 * time.Millisecond
	// maxRecipeBytes leaves room for the files that the SDKs write with commands.
	maxRecipeBytes = 8 << 20
)

// atBuilder has a request served by a node, unless that is "", for this one.
func (s *Server) atBuilder(w http.ResponseWriter, r *http.Request, node string, serve func() error) error {
	if node != "" {
		return s.Relay.ToNode(w, r, node)
	}
	return serve()
}

func (s *Server) onBuilder(op operation) operation {
	return func(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
		return s.atBuilder(w, r, s.Control.Recipes.NodeOfBuild(caller, r.PathValue("build")), func() error { return op(w, r, caller) })
	}
}

type buildRequest struct {
	size
	Name          string   `json:"name"`
	Alias         string   `json:"alias,omitempty"`
	Tags          []string `json:"tags"`
	MinFreeDiskMB int64    `json:"minFreeDiskMb"`

	TeamID      string `json:"teamID,omitempty"`
	MaxCPUCount int    `json:"maxCpuCount,omitempty"`
	MaxMemoryMB int    `json:"maxMemoryMB,omitempty"`
}

func (req buildRequest) describe() (n control.NewRecipeBuild, _ error) {
	switch {
	case req.TeamID != "":
		return n, unsupported("teamID", "a template belongs to its key's user")
	case req.MaxCPUCount != 0 || req.MaxMemoryMB != 0:
		return n, unsupported("maxCpuCount and maxMemoryMB", "a create may ask for any size within its quota")
	case req.MinFreeDiskMB < 0 || req.MinFreeDiskMB > maxMegabytes:
		return n, warren.Invalidf("minFreeDiskMb", "minFreeDiskMb must be from 0 to %d", int64(maxMegabytes))
	}
	settings, err := req.settings()
	if err != nil {
		return n, err
	}
	name, tag, err := splitName(cmp.Or(req.Name, req.Alias))
	tags := slices.Clone(req.Tags)
	if tag != "" || len(tags) == 0 {
		tags = append(tags, cmp.Or(tag, defaultTag))
	}
	slices.Sort(tags)
	return control.NewRecipeBuild{
		Name: name, Tags: swapTags(slices.Compact(tags)),
		VCPUs: valueOr(settings.VCPUs, 0), MemBytes: valueOr(settings.MemBytes, 0), FreeBytes: req.MinFreeDiskMB << 20,
	}, err
}

func (s *Server) openBuild(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	var req buildRequest
	if err := decode(w, r, &req); err != nil {
		return err
	}
	n, err := req.describe()
	if err != nil {
		return err
	}
	// Only its body says which node it is for, so that is written again.
	body, err := json.Marshal(req)
	if err != nil {
		return err
	}
	again := r.Clone(r.Context())
	again.Body, again.ContentLength, again.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	open := func() error {
		id, err := s.Control.Recipes.Open(r.Context(), caller, n)
		return answer(w, http.StatusAccepted, map[string]any{
			"templateID": n.Name, "buildID": id, "public": false, "names": []string{n.Name}, "aliases": []string{n.Name}, "tags": swapTags(n.Tags),
		}, err)
	}
	for range openTries {
		err = s.atBuilder(w, again, s.Control.Recipes.NodeOf(caller, n.Name), open)
		if !errors.Is(err, control.ErrOpenElsewhere) {
			break
		}
		time.Sleep(rand.N(openJitter))
	}
	return err
}

func uploadPurpose(build, hash string) string { return "upload " + build + " " + hash }

func (s *Server) findUpload(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	name, hash := strings.ToLower(r.PathValue("id")), r.PathValue("hash")
	return s.atBuilder(w, r, s.Control.Recipes.NodeOf(caller, name), func() error {
		build, present, err := s.Control.Recipes.FindUpload(caller, name, hash)
		token := s.Control.Keys.Delegate(caller, uploadPurpose(build, hash))
		link := fmt.Sprintf("%s%s/uploads/%s/%s?token=%s", s.Base(r), Prefix, build, hash, token)
		return answer(w, http.StatusCreated, map[string]any{"present": present, "url": link}, err)
	})
}

// upload takes the archive of a COPY. Its URL is its only credential.
func (s *Server) upload(w http.ResponseWriter, r *http.Request) error {
	build, hash := r.PathValue("build"), r.PathValue("hash")
	caller, err := s.Control.Keys.Redeem(r.URL.Query().Get("token"), uploadPurpose(build, hash))
	if err != nil {
		return err
	}
	return s.as(w, r, caller, s.onBuilder(func(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
		if r.ContentLength > control.MaxUploadBytes {
			return warren.Errorf(warren.ErrTooLarge, "an upload may take %d GiB; put more in the image", control.MaxUploadBytes>>30)
		}
		body := transfer.NewBody(w, r, stall)
		err := s.Control.Recipes.Upload(r.Context(), caller, build, hash, body)
		if body.Err() != nil {
			return cutShort(body.Err())
		}
		return answer(w, http.StatusOK, struct{}{}, err)
	}))
}

type recipeRequest struct {
	FromImage    string            `json:"fromImage"`
	FromTemplate string            `json:"fromTemplate"`
	Registry     map[string]string `json:"fromImageRegistry"`
	Force        bool              `json:"force"`
	StartCmd     string            `json:"startCmd"`
	ReadyCmd     string            `json:"readyCmd"`
	Steps        []struct {
		Type      string   `json:"type"`
		Args      []string `json:"args"`
		FilesHash string   `json:"filesHash"`
		Force     bool     `json:"force"`
		// The SDK has acted on these, in what it uploaded.
		ForceUpload     bool `json:"forceUpload"`
		ResolveSymlinks bool `json:"resolveSymlinks"`
		Gzip            bool `json:"gzip"`
	} `json:"steps"`
}

// describe returns all of an order but the template that it starts from.
func (req recipeRequest) describe() (o control.RecipeOrder, _ error) {
	o.Image, o.Fresh, o.Start, o.Ready = req.FromImage, req.Force, req.StartCmd, req.ReadyCmd
	for _, step := range req.Steps {
		kind := blueprint.Kind(strings.ToUpper(step.Type))
		o.Instructions = append(o.Instructions, blueprint.Instruction{Kind: kind, Args: step.Args, FilesHash: step.FilesHash, Fresh: step.Force})
	}
	switch kind := req.Registry["type"]; {
	case req.FromImage != "" && req.FromTemplate != "":
		return o, warren.Invalidf("fromTemplate", "give fromImage or fromTemplate, not both")
	case len(req.Registry) == 0:
	case kind == "registry":
		o.Username, o.Password = req.Registry["username"], req.Registry["password"]
	case kind == "gcp":
		o.Username, o.Password = "_json_key", req.Registry["serviceAccountJson"]
	default:
		return o, unsupported(fmt.Sprintf("a fromImageRegistry of the type %.40q", kind), "give the registry's username and password")
	}
	return o, nil
}

func (s *Server) startBuild(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	o, err := s.readOrder(w, r, caller)
	o.Refusal = err
	if err := s.Control.Recipes.Start(r.Context(), caller, r.PathValue("build"), o); err != nil {
		if errors.Is(err, warren.ErrOverQuota) && s.Control.Recipes.HasOtherWork(caller) {
			return atCapacity(err, "builds")
		}
		return err
	}
	w.WriteHeader(http.StatusAccepted)
	return nil
}

func (s *Server) readOrder(w http.ResponseWriter, r *http.Request, caller control.Caller) (o control.RecipeOrder, err error) {
	var req recipeRequest
	if err := reply.DecodeUpTo(w, r, maxRecipeBytes, &req); err != nil {
		return o, err
	}
	o, err = req.describe()
	switch {
	case err != nil:
	case req.FromImage == baseImage:
		// A node that can't reach its registry still has the like.
		o.Snapshot, o.User = warren.DefaultSnapshot, blueprint.RecipeUser
	case req.FromTemplate != "":
		var from origin
		from, err = s.resolve(caller, req.FromTemplate)
		o.Snapshot, o.User = from.ref, from.user
	}
	return o, err
}

func (s *Server) buildStatus(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	query, err := reply.Query(r, "logsOffset", "limit")
	if err != nil {
		return err
	}
	offset, offsetErr := number(query, "logsOffset", 0, math.MaxInt32, 0)
	limit, limitErr := number(query, "limit", 0, maxLogPage, maxLogPage)
	if err := cmp.Or(offsetErr, limitErr); err != nil {
		return err
	}
	status, err := s.Control.Recipes.Status(caller, r.PathValue("build"), int(offset), int(limit))
	if err != nil {
		return err
	}
	lines, entries := []string{}, []map[string]any{}
	for _, line := range status.Log {
		lines = append(lines, line.Text)
		entries = append(entries, map[string]any{"timestamp": line.At, "level": "info", "message": line.Text})
	}
	snapshot := status.Snapshot
	shown := map[string]any{
		"templateID": snapshot.Name, "buildID": snapshot.ID, "status": statusOf(snapshot), "logs": lines, "logEntries": entries,
	}
	if status.Waiting && snapshot.Status == warren.SnapshotBuilding {
		shown["status"] = "waiting"
	}
	if snapshot.Status == warren.SnapshotFailed {
		shown["reason"] = map[string]any{"message": snapshot.StatusMessage, "step": stepName(status.Instruction)}
	}
	return answer(w, http.StatusOK, shown, nil)
}

// stepName is what the SDKs find the line of their caller's program by.
func stepName(instruction *int) string {
	switch {
	case instruction == nil:
		return "finalize"
	case *instruction == 0:
		return "base"
	}
	return strconv.Itoa(*instruction)
}
