package e2b

import (
	"net/http"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/control"
)

func (s *Server) volumeRoutes() map[string]operation {
	return map[string]operation{
		"POST /volumes":        s.createVolume,
		"GET /volumes":         s.listVolumes,
		"GET /volumes/{id}":    plain(s.getVolume),
		"DELETE /volumes/{id}": plain(s.deleteVolume),
	}
}

type volume struct {
	VolumeID string `json:"volumeID"`
	Name     string `json:"name"`
	Token    string `json:"token,omitempty"`
	// Domain keeps an SDK that has no E2B_VOLUME_API_URL from sending the token to E2B.
	Domain string `json:"domain,omitempty"`
}

func volumePurpose(id string) string { return "volume " + id }

func (s *Server) openVolume(r *http.Request, caller control.Caller, v warren.Volume) volume {
	return volume{v.ID, v.Name, s.Control.Keys.Delegate(caller, volumePurpose(v.ID)), s.hosts.domainFor(s.Base(r))}
}

// findVolume finds one of the caller's own, even for an admin.
func (s *Server) findVolume(r *http.Request, caller control.Caller) (warren.Volume, error) {
	v, err := s.Control.Volumes.Get(caller, r.PathValue("id"))
	if err == nil && v.CreatedBy != caller.User {
		err = warren.Errorf(warren.ErrNotFound, "you have no volume %.140q", r.PathValue("id"))
	}
	return v, err
}

func (s *Server) createVolume(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	var req struct {
		Name string `json:"name"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	v, err := s.Control.Volumes.Create(r.Context(), caller, control.NewVolume{Name: req.Name, SizeBytes: s.Control.Volumes.UsualSize()})
	return answer(w, http.StatusCreated, s.openVolume(r, caller, v), err)
}

func (s *Server) listVolumes(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	if _, err := reply.Query(r); err != nil {
		return err
	}
	list, err := s.Control.Volumes.List(caller, false)
	shown := []volume{}
	for _, v := range list {
		shown = append(shown, volume{VolumeID: v.ID, Name: v.Name})
	}
	return answer(w, http.StatusOK, shown, err)
}

func (s *Server) getVolume(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	v, err := s.findVolume(r, caller)
	return answer(w, http.StatusOK, s.openVolume(r, caller, v), err)
}

func (s *Server) deleteVolume(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	v, err := s.findVolume(r, caller)
	if err != nil {
		return err
	}
	return done(w, s.Control.Volumes.Delete(r.Context(), caller, v.ID))
}
