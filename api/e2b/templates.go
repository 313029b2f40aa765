package e2b

import (
	"errors"
	"maps"
	"net/http"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/control"
)

// A template is the snapshots of one name, which is its id. Each snapshot is one of its builds.

func (s *Server) templateRoutes() map[string]operation {
	return map[string]operation{
		"POST /v3/templates":                        s.openBuild,
		"GET /templates/{id}/files/{hash}":          plain(s.findUpload),
		"POST /v2/templates/{id}/builds/{build}":    plain(s.onBuilder(s.startBuild)),
		"GET /templates/{id}/builds/{build}/status": s.onBuilder(s.buildStatus),
		"GET /v2/templates":                         s.listTemplates,
		"GET /v2/templates/{id}":                    plain(s.getTemplate),
		"GET /templates/{id}/{part}":                s.getPart,
		"DELETE /templates/{id}":                    plain(s.deleteTemplate),
		"POST /templates/tags":                      s.assignTags,
		"DELETE /templates/tags":                    s.removeTags,
	}
}

// familyOf returns the builds of one of the caller's templates, newest first. There is at least one.
func (s *Server) familyOf(caller control.Caller, ref string) ([]warren.Snapshot, error) {
	name, _, err := splitName(ref)
	if err != nil {
		return nil, err
	}
	family := s.Control.Snapshots.Own(caller, name)
	if len(family) == 0 {
		return nil, errNoTemplate(ref)
	}
	return family, nil
}

// getPart stands for three routes whose patterns overlap.
func (s *Server) getPart(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	switch id, part := r.PathValue("id"), r.PathValue("part"); {
	case id == "aliases":
		return plain(s.findAlias)(w, r, caller)
	case part == "tags":
		return plain(s.listTags)(w, r, caller)
	case part == "builds":
		return s.listBuilds(w, r, caller)
	}
	return errNoRoute(r)
}

// findAlias says whether a template can be used, since callers build one only if it can't.
func (s *Server) findAlias(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	ref := r.PathValue("part")
	name, tag, err := splitName(ref)
	if err != nil {
		return err
	}
	hasTag := func(snapshot warren.Snapshot) bool { return len(snapshot.Tags) > 0 }
	if tag == "" && slices.ContainsFunc(s.Control.Snapshots.Own(caller, name), hasTag) {
		return answer(w, http.StatusOK, map[string]any{"templateID": name, "public": false}, nil)
	}
	from, err := s.resolve(caller, ref)
	return answer(w, http.StatusOK, map[string]any{"templateID": name, "public": from.snapshot.CreatedBy != caller.User}, err)
}

func statusOf(snapshot warren.Snapshot) string {
	if snapshot.Status == warren.SnapshotFailed {
		return "error"
	}
	return string(snapshot.Status)
}

func showBuild(snapshot warren.Snapshot) map[string]any {
	return map[string]any{
		"buildID": snapshot.ID, "status": statusOf(snapshot), "tags": swapTags(snapshot.Tags),
		"createdAt": snapshot.CreatedAt, "updatedAt": snapshot.UpdatedAt, "envdVersion": daemonVersion,
		"cpuCount": snapshot.VCPUs, "memoryMB": snapshot.MemBytes >> 20, "diskSizeMB": snapshot.FSCapacityBytes >> 20,
	}
}

// showTemplate has no count of its uses, since none is kept.
func showTemplate(family []warren.Snapshot) map[string]any {
	newest := family[0]
	shown := map[string]any{
		"templateID": newest.Name, "names": []string{newest.Name}, "public": newest.Shared, "isDefault": false,
		"createdAt": positionOfTemplate(family).at, "updatedAt": newest.UpdatedAt, "createdBy": nil,
		"lastSpawnedAt": nil, "spawnCount": 0, "buildCount": len(family), "buildStatus": statusOf(newest),
	}
	if usual, found := pick(family, ""); found {
		shown["defaultBuild"] = showBuild(usual)
	}
	return shown
}

func positionOfTemplate(family []warren.Snapshot) position {
	return positionOfSnapshot(family[len(family)-1])
}

func (s *Server) listTemplates(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	query, err := reply.Query(r, "limit", "nextToken")
	if err != nil {
		return err
	}
	byName := map[string][]warren.Snapshot{}
	for _, snapshot := range s.Control.Snapshots.Own(caller, "") {
		byName[snapshot.Name] = append(byName[snapshot.Name], snapshot)
	}
	return page(w, query, slices.Collect(maps.Values(byName)), positionOfTemplate, showTemplate)
}

func (s *Server) getTemplate(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	family, err := s.familyOf(caller, r.PathValue("id"))
	if err != nil {
		return err
	}
	return answer(w, http.StatusOK, showTemplate(family), nil)
}

func (s *Server) listBuilds(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	query, err := reply.Query(r, "statuses...", "tags...", "limit", "nextToken")
	if err != nil {
		return err
	}
	family, err := s.familyOf(caller, r.PathValue("id"))
	if err != nil {
		return err
	}
	statuses, tags := listIn(query, "statuses"), swapTags(listIn(query, "tags"))
	found := slices.DeleteFunc(family, func(snapshot warren.Snapshot) bool {
		tagged := slices.ContainsFunc(snapshot.Tags, func(tag string) bool { return slices.Contains(tags, tag) })
		return len(statuses) > 0 && !slices.Contains(statuses, statusOf(snapshot)) || len(tags) > 0 && !tagged
	})
	return page(w, query, found, positionOfSnapshot, showBuild)
}

// deleteTemplate deletes all of a name's builds, or with a tag only that one.
func (s *Server) deleteTemplate(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	ref := r.PathValue("id")
	family, err := s.familyOf(caller, ref)
	if err != nil {
		return err
	}
	if _, tag, _ := splitName(ref); tag != "" {
		one, found := pick(family, tag)
		if !found {
			return errNoTemplate(ref)
		}
		family = []warren.Snapshot{one}
	}
	for _, snapshot := range family {
		if err := s.Control.Snapshots.Retire(r.Context(), caller, snapshot.ID); err != nil && !errors.Is(err, warren.ErrNotFound) {
			return err
		}
	}
	return done(w, nil)
}

func (s *Server) listTags(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	family, err := s.familyOf(caller, r.PathValue("id"))
	shown := []map[string]any{}
	for _, snapshot := range family {
		for _, tag := range swapTags(snapshot.Tags) {
			shown = append(shown, map[string]any{"tag": tag, "buildID": snapshot.ID, "createdAt": snapshot.CreatedAt})
		}
	}
	return answer(w, http.StatusOK, shown, err)
}

func (s *Server) assignTags(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	var req struct {
		Target string   `json:"target"`
		Tags   []string `json:"tags"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	target, err := s.resolve(caller, req.Target)
	if err != nil {
		return err
	}
	err = s.Control.Snapshots.Tag(r.Context(), caller, target.ref, swapTags(req.Tags), false)
	return answer(w, http.StatusCreated, map[string]any{"buildID": target.ref, "tags": req.Tags}, err)
}

func (s *Server) removeTags(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	var req struct {
		Name string   `json:"name"`
		Tags []string `json:"tags"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	family, err := s.familyOf(caller, req.Name)
	if err != nil {
		return err
	}
	for _, tag := range req.Tags {
		snapshot, found := pick(family, tag)
		if !found {
			continue
		}
		if err := s.Control.Snapshots.Tag(r.Context(), caller, snapshot.ID, []string{swapTag(tag)}, true); err != nil {
			return err
		}
	}
	return done(w, nil)
}
