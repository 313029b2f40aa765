package e2b

import (
	"maps"
	"net/http"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/control"
)

const (
	// secretPrefix makes a secret's name its id.
	secretPrefix = "sec_"
	// hostsKey is the metadata that binds a secret to some hosts.
	hostsKey = "hosts"
)

func (s *Server) secretRoutes() map[string]operation {
	return map[string]operation{
		"POST /secrets":        s.createSecret,
		"GET /secrets":         s.listSecrets,
		"GET /secrets/{id}":    s.onSecret(s.getSecret),
		"POST /secrets/{id}":   s.onSecret(s.updateSecret),
		"DELETE /secrets/{id}": plain(s.onSecret(s.deleteSecret)),
	}
}

// secretNamer prefers the name as it is written, since only E2B's are all in lower case.
func (s *Server) secretNamer(caller control.Caller) secretNamer {
	return func(name string) string {
		if _, err := s.Control.Secrets.Get(caller, name); err == nil {
			return name
		}
		return strings.ToLower(name)
	}
}

func (s *Server) onSecret(op func(http.ResponseWriter, *http.Request, control.Caller, warren.Secret) error) operation {
	return func(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
		secret, err := s.Control.Secrets.Get(caller, s.secretNamer(caller)(strings.TrimPrefix(r.PathValue("id"), secretPrefix)))
		if err != nil {
			return err
		}
		return op(w, r, caller, secret)
	}
}

func showSecret(secret warren.Secret) map[string]any {
	metadata := map[string]string{}
	maps.Copy(metadata, secret.Labels)
	return map[string]any{
		"secretID": secretPrefix + secret.Name, "name": secret.Name, "currentVersion": secret.Updates + 1, "metadata": metadata,
		"createdAt": secret.CreatedAt, "updatedAt": secret.UpdatedAt,
		"placeholder": placeholderStart + "secrets." + secret.Name + "}", "randomizedPlaceholder": false,
	}
}

type secretValue struct {
	Value    string            `json:"value"`
	Metadata map[string]string `json:"metadata"`
}

func (v secretValue) named(name string) control.NewSecret {
	hosts := strings.Fields(strings.ReplaceAll(v.Metadata[hostsKey], ",", " "))
	return control.NewSecret{Name: name, Value: v.Value, Labels: v.Metadata, Hosts: hosts, KeepHosts: true}
}

func (s *Server) createSecret(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	var req struct {
		secretValue
		Name                  string `json:"name"`
		RandomizedPlaceholder bool   `json:"randomizedPlaceholder"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	name := s.secretNamer(caller)(req.Name)
	_, missing := s.Control.Secrets.Get(caller, name)
	switch {
	case req.RandomizedPlaceholder:
		return unsupported("randomizedPlaceholder", `bind the secret to its hosts, with the metadata "hosts"`)
	case strings.HasPrefix(name, secretPrefix):
		return warren.Invalidf("name", "a secret's name can't begin with %s, as its id does", secretPrefix)
	case missing == nil:
		return warren.Errorf(warren.ErrConflict, "you already have a secret named %q; update it", name)
	}
	secret, err := s.Control.Secrets.Put(r.Context(), caller, req.named(name))
	return answer(w, http.StatusCreated, showSecret(secret), err)
}

func (s *Server) listSecrets(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	query, err := reply.Query(r, "limit", "nextToken")
	if err != nil {
		return err
	}
	return page(w, query, s.Control.Secrets.List(caller), func(s warren.Secret) position { return position{s.CreatedAt, s.Name} }, showSecret)
}

func (s *Server) getSecret(w http.ResponseWriter, r *http.Request, _ control.Caller, secret warren.Secret) error {
	query, err := reply.Query(r, "includePlaceholder")
	shown := showSecret(secret)
	if query.Get("includePlaceholder") == "false" {
		delete(shown, "placeholder")
	}
	return answer(w, http.StatusOK, shown, err)
}

func (s *Server) updateSecret(w http.ResponseWriter, r *http.Request, caller control.Caller, secret warren.Secret) error {
	var req secretValue
	if err := decode(w, r, &req); err != nil {
		return err
	}
	secret, err := s.Control.Secrets.Put(r.Context(), caller, req.named(secret.Name))
	return answer(w, http.StatusOK, showSecret(secret), err)
}

func (s *Server) deleteSecret(w http.ResponseWriter, r *http.Request, caller control.Caller, secret warren.Secret) error {
	return done(w, s.Control.Secrets.Delete(r.Context(), caller, secret.Name))
}
