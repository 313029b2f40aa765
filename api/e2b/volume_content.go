package e2b

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/dataplane"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/api/internal/transfer"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
)

const maxVolumeDepth = 1000

// contentRequest is a request for a volume's files, whose query has been checked.
type contentRequest struct {
	wire.VolumeFile
	depth int
	guest *client.Client
}

type contentHandler func(http.ResponseWriter, *http.Request, contentRequest) error

func (s *Server) volumeContentRoutes() map[string]handler {
	making := []string{"uid", "gid", "mode", "force"}
	return map[string]handler{
		"GET /volumecontent/{id}/file":    s.inVolume(readContent),
		"PUT /volumecontent/{id}/file":    s.inVolume(actOnContent(wire.ActionWrite, http.StatusCreated), making...),
		"GET /volumecontent/{id}/dir":     s.inVolume(listContent, "depth"),
		"POST /volumecontent/{id}/dir":    s.inVolume(actOnContent(wire.ActionMakeDir, http.StatusCreated), making...),
		"GET /volumecontent/{id}/path":    s.inVolume(actOnContent(wire.ActionStat, http.StatusOK)),
		"PATCH /volumecontent/{id}/path":  s.inVolume(changeContent),
		"DELETE /volumecontent/{id}/path": s.inVolume(removeContent),
	}
}

// inVolume has a request served by a guest that has the volume, on whichever node. It takes path, and those parameters.
func (s *Server) inVolume(serve contentHandler, parameters ...string) handler {
	op := func(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
		req, err := parseContentRequest(r, parameters)
		if err != nil {
			return err
		}
		write := r.Method != http.MethodGet && r.Method != http.MethodHead
		send := func(node string) error { return s.Relay.ToNode(w, r, node) }
		return s.Control.VolumeFiles.Serve(r.Context(), caller, r.PathValue("id"), write, send,
			func(ctx context.Context, open control.OpenVolume) error {
				req.guest, req.Volume = open.Guest, open.Position
				return serve(w, r.WithContext(ctx), req)
			})
	}
	return func(w http.ResponseWriter, r *http.Request) error {
		caller, err := s.Control.Keys.Redeem(bearerOf(r), volumePurpose(r.PathValue("id")))
		if err != nil {
			return err
		}
		return s.as(w, r, caller, op)
	}
}

func parseContentRequest(r *http.Request, parameters []string) (req contentRequest, _ error) {
	query, err := reply.Query(r, append([]string{"path"}, parameters...)...)
	if err != nil {
		return req, err
	}
	req.Path = query.Get("path")
	errs := []error{dataplane.CheckVolumePath(req.Path)}
	attribute := func(name string, most int64) *uint32 {
		n, err := number(query, name, 0, most, -1)
		errs = append(errs, err)
		if n < 0 {
			return nil
		}
		return new(uint32(n))
	}
	req.UID, req.GID, req.Mode = attribute("uid", math.MaxInt32), attribute("gid", math.MaxInt32), attribute("mode", 0o7777)
	req.depth = int(max(valueOr(attribute("depth", maxVolumeDepth), 1), 1))
	force, err := strconv.ParseBool(cmp.Or(query.Get("force"), "false"))
	if err != nil {
		return req, warren.Invalidf("force", "force must be true or false")
	}
	req.Exclusive = slices.Contains(parameters, "force") && !force
	return req, cmp.Or(errs...)
}

func showContent(f warren.VolumeFile) map[string]any {
	shown := map[string]any{
		"name": path.Base(f.Path), "type": f.Type, "path": f.Path, "size": f.SizeBytes, "mode": f.Mode, "uid": f.UID, "gid": f.GID,
		"atime": f.AccessedAt, "mtime": f.ModifiedAt, "ctime": f.ChangedAt,
	}
	if f.Type == warren.OtherFile {
		shown["type"] = "unknown"
	}
	if f.Target != "" {
		shown["target"] = f.Target
	}
	return shown
}

func readContent(w http.ResponseWriter, r *http.Request, req contentRequest) error {
	file, err := req.guest.OpenInVolume(r.Context(), req.VolumePath)
	if err == nil {
		serveFile(w, r, file)
	}
	return err
}

func listContent(w http.ResponseWriter, r *http.Request, req contentRequest) error {
	files, truncated, err := req.guest.ListVolume(r.Context(), wire.VolumeList{VolumePath: req.VolumePath, Depth: req.depth})
	if truncated {
		return errLongList
	}
	slices.SortFunc(files, func(a, b warren.VolumeFile) int { return strings.Compare(a.Path, b.Path) })
	shown := []map[string]any{}
	for _, f := range files {
		shown = append(shown, showContent(f))
	}
	return answer(w, http.StatusOK, shown, err)
}

func actOnContent(action wire.VolumeAction, status int) contentHandler {
	return func(w http.ResponseWriter, r *http.Request, req contentRequest) error {
		req.Action = action
		body := transfer.NewBody(w, r, stall)
		f, err := req.guest.ActInVolume(r.Context(), req.VolumeFile, body)
		if body.Err() != nil {
			return cutShort(body.Err())
		}
		return answer(w, status, showContent(f), err)
	}
}

func changeContent(w http.ResponseWriter, r *http.Request, req contentRequest) error {
	if err := reply.Decode(w, r, &req.Attributes); err != nil {
		return err
	}
	if max(valueOr(req.UID, 0), valueOr(req.GID, 0)) > math.MaxInt32 || valueOr(req.Mode, 0) > 0o7777 {
		return warren.Invalidf("", "uid and gid may be up to %d, and mode up to 0o7777", math.MaxInt32)
	}
	return actOnContent(wire.ActionChange, http.StatusOK)(w, r, req)
}

func removeContent(w http.ResponseWriter, r *http.Request, req contentRequest) error {
	if path.Join("/", req.Path) == "/" {
		return warren.Invalidf("path", "the top of a volume can't be removed; remove what is in it, or destroy the volume")
	}
	req.Action = wire.ActionRemove
	_, err := req.guest.ActInVolume(r.Context(), req.VolumeFile, nil)
	return done(w, err)
}
