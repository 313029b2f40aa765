package api

import (
	"context"
	"net/http"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/dataplane"
	"github.com/warren-sandbox/warren/control"
)

var volumeListing = listing[warren.Volume]{
	key: "volumes", pageSize: 50,
	statuses: []string{string(warren.VolumeReady), string(warren.VolumeUnreachable), string(warren.VolumeFailed)},
	facts: func(v warren.Volume) facts {
		return facts{v.ID, v.Name, string(v.Status), v.CreatedBy, v.CreatedAt, v.Labels}
	},
}

func (s *server) volumeRoutes() map[string]operation {
	routes := map[string]operation{
		"POST /volumes":                s.createVolume,
		"GET /volumes":                 s.listVolumes,
		"GET /volumes/{volume}":        s.onVolume(s.getVolume),
		"PATCH /volumes/{volume}":      s.onVolume(s.updateVolume),
		"DELETE /volumes/{volume}":     s.onVolume(s.deleteVolume),
		"POST /volumes/{volume}/clone": s.onVolume(s.cloneVolume),
	}
	for pattern, serve := range dataplane.VolumeRoutes(s.Closing, s.Log) {
		routes[pattern] = s.onVolume(s.inVolume(serve))
	}
	return routes
}

// volumeOperation is an [operation] on a volume that the caller can see.
type volumeOperation func(http.ResponseWriter, *http.Request, control.Caller, warren.Volume) error

// onVolume is [server.onSandbox] for a volume.
func (s *server) onVolume(op volumeOperation) operation {
	return func(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
		v, err := s.Control.Volumes.Get(caller, r.PathValue("volume"))
		if err != nil {
			return err
		}
		return op(w, r, caller, v)
	}
}

func (s *server) createVolume(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	var req control.NewVolume
	if err := decode(w, r, &req); err != nil {
		return err
	}
	v, err := s.Control.Volumes.Create(r.Context(), caller, req)
	return answer(w, http.StatusCreated, v, err)
}

func (s *server) listVolumes(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	return volumeListing.serve(w, r, caller.User, func(allUsers bool) ([]warren.Volume, error) {
		return s.Control.Volumes.List(caller, allUsers)
	})
}

func (s *server) getVolume(w http.ResponseWriter, _ *http.Request, _ control.Caller, v warren.Volume) error {
	return answer(w, http.StatusOK, v, nil)
}

func (s *server) updateVolume(w http.ResponseWriter, r *http.Request, caller control.Caller, v warren.Volume) error {
	var req struct {
		Description optional[string]            `json:"description"`
		Labels      optional[map[string]string] `json:"labels"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	change := control.VolumeChange{Description: req.Description.value, Labels: req.Labels.value}
	v, err := s.Control.Volumes.Update(r.Context(), caller, v.ID, change)
	return answer(w, http.StatusOK, v, err)
}

func (s *server) deleteVolume(w http.ResponseWriter, r *http.Request, caller control.Caller, v warren.Volume) error {
	if err := decode(w, r, &struct{}{}); err != nil {
		return err
	}
	return done(w, s.Control.Volumes.Delete(r.Context(), caller, v.ID))
}

func (s *server) cloneVolume(w http.ResponseWriter, r *http.Request, caller control.Caller, v warren.Volume) error {
	var req struct {
		Name        string            `json:"name"`
		Description string            `json:"description"`
		Labels      map[string]string `json:"labels"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	n := control.NewVolume{Name: req.Name, Description: req.Description, Labels: req.Labels}
	clone, err := s.Control.Volumes.Clone(r.Context(), caller, v.ID, n)
	return answer(w, http.StatusCreated, clone, err)
}

// inVolume has a request for a volume's files served by a guest that has them, on whichever node.
func (s *server) inVolume(route dataplane.VolumeRoute) volumeOperation {
	return func(w http.ResponseWriter, r *http.Request, caller control.Caller, v warren.Volume) error {
		serve, err := route(r)
		if err != nil {
			return err
		}
		write := r.Method != http.MethodGet && r.Method != http.MethodHead
		send := func(node string) error { return s.relay.ToNode(w, r, node) }
		return s.Control.VolumeFiles.Serve(r.Context(), caller, v.ID, write, send, func(ctx context.Context, open control.OpenVolume) error {
			serve(w, r.WithContext(ctx), dataplane.Volume{Guest: open.Guest, Position: open.Position})
			return nil
		})
	}
}
