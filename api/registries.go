package api

import (
	"net/http"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/control"
)

var registryListing = listing[warren.Registry]{
	key: "registries", pageSize: 50,
	facts: func(r warren.Registry) facts { return facts{id: r.ID, name: r.Name, createdAt: r.CreatedAt} },
}

func (s *server) registryRoutes() map[string]operation {
	return map[string]operation{
		"POST /registries":          s.createRegistry,
		"GET /registries":           s.listRegistries,
		"GET /registries/{name}":    s.getRegistry,
		"PATCH /registries/{name}":  s.updateRegistry,
		"DELETE /registries/{name}": s.deleteRegistry,
	}
}

func decodeRegistry(w http.ResponseWriter, r *http.Request) (control.RegistrySettings, error) {
	var req struct {
		control.RegistrySettings
		AuthType   string      `json:"auth_type"`
		AWSRoleARN unsupported `json:"aws_role_arn"`
	}
	err := decodeRefusing(w, r, &req)
	if err == nil && req.AuthType != "" && req.AuthType != "DOCKER_CONFIG" {
		err = refuseWith("auth_type", "only DOCKER_CONFIG is; "+alternatives["aws_role_arn"])
	}
	return req.RegistrySettings, err
}

func (s *server) createRegistry(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	settings, err := decodeRegistry(w, r)
	if err != nil {
		return err
	}
	registry, err := s.Control.Registries.Create(r.Context(), caller, settings)
	return answer(w, http.StatusCreated, registry, err)
}

func (s *server) listRegistries(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	return registryListing.serve(w, r, caller.User, func(bool) ([]warren.Registry, error) { return s.Control.Registries.List(caller), nil })
}

func (s *server) getRegistry(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	registry, err := s.Control.Registries.Get(caller, r.PathValue("name"))
	return answer(w, http.StatusOK, registry, err)
}

func (s *server) updateRegistry(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	settings, err := decodeRegistry(w, r)
	if err != nil {
		return err
	}
	registry, err := s.Control.Registries.Update(r.Context(), caller, r.PathValue("name"), settings)
	return answer(w, http.StatusOK, registry, err)
}

func (s *server) deleteRegistry(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	return done(w, s.Control.Registries.Delete(r.Context(), caller, r.PathValue("name")))
}
