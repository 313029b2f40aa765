package api

import (
	"fmt"
	"net/http"
	"reflect"
	"strings"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/control"
)

const (
	useLabels  = "Warren has no resource tags; use labels"
	useService = "a linked file never runs scripts; serve a page that needs them at a service URL"
)

// alternatives says what to do in place of each field that Warren refuses.
var alternatives = map[string]string{
	"tag_value_id":          useLabels,
	"tag_value_ids":         useLabels,
	"access_delegation":     "call the API from outside the sandbox",
	"nested_virtualization": "create another sandbox in place of a machine inside one",
	"access":                "Warren has no logins for browsers; leave it out, and open the browser_url",
	"embed_origins":         "open the browser_url in a window of its own",
	"csp_sandbox":           useService,
	"csp_sandbox_flags":     useService,
	"csp_source_bundles":    useService,
	"checkpoint":            "leave it out, to capture the sandbox as it is now",
	"aws_role_arn":          "use a username and password, such as those from `aws ecr get-login-password`",
}

func refuse(field string) error { return refuseWith(field, alternatives[field]) }

func refuseWith(field, alternative string) error {
	return &warren.Error{Class: warren.ErrUnsupported, Field: field, Err: fmt.Errorf("%s is not supported: %s", field, alternative)}
}

// unsupported is a request's field that is refused if it asks for anything.
type unsupported bool

func (u *unsupported) UnmarshalJSON(data []byte) error {
	switch strings.Join(strings.Fields(string(data)), "") {
	case "null", "false", "[]", "{}":
	default:
		*u = string(data) != `""`
	}
	return nil
}

// decodeRefusing is [decode] for a struct that has unsupported fields.
func decodeRefusing(w http.ResponseWriter, r *http.Request, request any) error {
	if err := decode(w, r, request); err != nil {
		return err
	}
	for field, value := range reflect.ValueOf(request).Elem().Fields() {
		if field.Type == reflect.TypeFor[unsupported]() && value.Bool() {
			return refuse(field.Tag.Get("json"))
		}
	}
	return nil
}

// refusedRoutes are LangSmith's routes that Warren doesn't serve.
func (s *server) refusedRoutes() map[string]operation {
	return map[string]operation{
		"GET /usage":       s.refusing("usage reports", "list the sandboxes, or read /metrics"),
		"GET /usage/costs": s.refusing("usage reports", "list the sandboxes, or read /metrics"),
	}
}

func (s *server) refusedDataRoutes() map[string]operation {
	return map[string]operation{
		"/{box}/commands/{rest...}":     s.refusing("command histories", "reconnect to a command by its id within its ttl_seconds"),
		"/{box}/network-logs/{rest...}": s.refusing("network logs", "read /v1/events"),
	}
}

func (s *server) refusing(what, alternative string) operation {
	return func(_ http.ResponseWriter, r *http.Request, caller control.Caller) error {
		if box := r.PathValue("box"); box != "" {
			if _, err := s.Control.Sandboxes.Get(caller, box); err != nil {
				return err
			}
		}
		return warren.Errorf(warren.ErrUnsupported, "%s are not supported: %s", what, alternative)
	}
}
