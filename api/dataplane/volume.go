package dataplane

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
)

// maxDepth bounds the levels of a volume's listing.
const maxDepth = 1000

// Volume is a guest that has a volume.
type Volume struct {
	Guest *client.Client
	// Position is the volume's among the guest's.
	Position int
}

// VolumeHandler answers a request from a volume.
type VolumeHandler func(http.ResponseWriter, *http.Request, Volume)

// VolumeRoute checks a request before any guest is started for it, and returns what answers it.
type VolumeRoute func(*http.Request) (VolumeHandler, error)

// VolumeRoutes returns the routes of a volume's files, by their patterns.
func VolumeRoutes(closing context.Context, log *slog.Logger) map[string]VolumeRoute {
	s := &server{closing: closing, log: log, waits: defaultWaits()}
	return map[string]VolumeRoute{
		"GET /volumes/{volume}/content":  s.readVolume,
		"PUT /volumes/{volume}/content":  s.acting(wire.ActionWrite, "uid", "gid", "mode", "exclusive"),
		"GET /volumes/{volume}/files":    s.listVolume,
		"DELETE /volumes/{volume}/files": s.acting(wire.ActionRemove),
		"PATCH /volumes/{volume}/files":  s.acting(wire.ActionChange, "uid", "gid", "mode"),
		"GET /volumes/{volume}/stat":     s.acting(wire.ActionStat),
		"POST /volumes/{volume}/dirs":    s.acting(wire.ActionMakeDir, "uid", "gid", "mode", "exclusive"),
		"POST /volumes/{volume}/links":   s.acting(wire.ActionLink, "uid", "gid", "target", "exclusive"),
	}
}

// volumeQuery returns a request's parameters, of which path is always one.
func volumeQuery(r *http.Request, others ...string) (url.Values, error) {
	query, err := reply.Query(r, append([]string{"path"}, others...)...)
	if err != nil {
		return nil, err
	}
	return query, reply.InQuery(CheckVolumePath(query.Get("path")))
}

// CheckVolumePath refuses what names nothing in a volume.
func CheckVolumePath(path string) error {
	if path == "" || len(path) > 4096 || strings.ContainsRune(path, 0) || slices.Contains(strings.Split(path, "/"), "..") {
		return warren.Invalidf("path", `path must be a path in the volume, like /data/a.csv, of up to 4096 bytes and with no ".."`)
	}
	return nil
}

func (s *server) readVolume(r *http.Request) (VolumeHandler, error) {
	query, err := volumeQuery(r)
	return func(w http.ResponseWriter, r *http.Request, v Volume) {
		file, err := v.Guest.OpenInVolume(r.Context(), wire.VolumePath{Volume: v.Position, Path: query.Get("path")})
		if err != nil {
			explain(r.Context(), readError, err).write(w)
			return
		}
		s.serveOpened(w, r, file, File{Path: query.Get("path")})
	}, err
}

func (s *server) listVolume(r *http.Request) (VolumeHandler, error) {
	query, err := volumeQuery(r, "depth")
	if err != nil {
		return nil, err
	}
	depth, err := numberIn(query, "depth", 10, maxDepth)
	if depth == nil || *depth == 0 {
		depth = new(uint32(1))
	}
	return func(w http.ResponseWriter, r *http.Request, v Volume) {
		list := wire.VolumeList{VolumePath: wire.VolumePath{Volume: v.Position, Path: query.Get("path")}, Depth: int(*depth)}
		files, truncated, err := v.Guest.ListVolume(r.Context(), list)
		if err != nil {
			explain(r.Context(), readError, err).write(w)
			return
		}
		slices.SortFunc(files, func(a, b warren.VolumeFile) int { return strings.Compare(a.Path, b.Path) })
		reply.JSON(w, http.StatusOK, map[string]any{"files": files, "truncated": truncated})
	}, err
}

// acting returns the route of an action that takes those parameters.
func (s *server) acting(action wire.VolumeAction, parameters ...string) VolumeRoute {
	return func(r *http.Request) (VolumeHandler, error) {
		query, err := volumeQuery(r, parameters...)
		if err != nil {
			return nil, err
		}
		act, err := actionOf(action, query)
		return func(w http.ResponseWriter, r *http.Request, v Volume) {
			act.Volume = v.Position
			s.act(w, r, v, act)
		}, err
	}
}

func actionOf(action wire.VolumeAction, query url.Values) (wire.VolumeFile, error) {
	act := wire.VolumeFile{Action: action, Target: query.Get("target"), Exclusive: query.Get("exclusive") == "true"}
	act.Path = query.Get("path")
	var uidErr, gidErr, modeErr error
	act.UID, uidErr = numberIn(query, "uid", 10, math.MaxInt32)
	act.GID, gidErr = numberIn(query, "gid", 10, math.MaxInt32)
	act.Mode, modeErr = numberIn(query, "mode", 8, 0o7777)
	switch {
	case !slices.Contains([]string{"", "true", "false"}, query.Get("exclusive")):
		return act, reply.InQuery(warren.Invalidf("exclusive", "exclusive must be true or false"))
	case action == wire.ActionLink && (act.Target == "" || strings.ContainsRune(act.Target, 0)):
		return act, reply.InQuery(warren.Invalidf("target", "target must be the path that the link leads to"))
	case action == wire.ActionRemove && path.Join("/", act.Path) == "/":
		return act, reply.InQuery(warren.Invalidf("path", "the top of a volume can't be removed; remove what is in it, or delete the volume"))
	}
	return act, cmp.Or(uidErr, gidErr, modeErr)
}

// numberIn returns nil for a parameter that is left out.
func numberIn(query url.Values, name string, base int, most uint64) (*uint32, error) {
	if !query.Has(name) {
		return nil, nil
	}
	n, err := strconv.ParseUint(query.Get(name), base, 32)
	if err != nil || n > most {
		return nil, reply.InQuery(warren.Invalidf(name, "%s must be from 0 to %s, in base %d", name, strconv.FormatUint(most, base), base))
	}
	return new(uint32(n)), nil
}

func (s *server) act(w http.ResponseWriter, r *http.Request, v Volume, act wire.VolumeFile) {
	body := s.pacedBody(w, r)
	file, err := v.Guest.ActInVolume(r.Context(), act, body)
	switch {
	case err == nil:
		reply.JSON(w, http.StatusOK, file)
	case body.Err() != nil:
		refuse(w, warren.Invalidf("", "read the request's body: %w", body.Err()))
	case act.Action == wire.ActionWrite:
		body.Discard(s.waits.stall)
		explain(r.Context(), writeError, err).write(w)
	default:
		explain(r.Context(), readError, err).write(w)
	}
}
