package api

import (
	"cmp"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/control"
	"github.com/warren-sandbox/warren/control/script"
)

const (
	// maxEvaluationWait is also how long an order waits by default.
	maxEvaluationWait = 600
	maxResultsBody    = 16 << 20
)

var interpreterListing = listing[warren.Interpreter]{
	statuses: []string{string(warren.InterpreterIdle), string(warren.InterpreterWaiting)},
	facts: func(i warren.Interpreter) facts {
		return facts{id: i.ID, name: i.Name, status: string(i.Status), createdBy: i.CreatedBy, createdAt: i.CreatedAt}
	},
}

func (s *server) interpreterRoutes() map[string]operation {
	return map[string]operation{
		"POST /v1/interpreters": s.createInterpreter,
		"GET /v1/interpreters": func(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
			return interpreterListing.serve(w, r, caller.User, func(all bool) ([]warren.Interpreter, error) {
				return s.Control.Interpreters.List(caller, all)
			})
		},
		"GET /v1/interpreters/{id}": func(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
			i, err := s.Control.Interpreters.Get(caller, r.PathValue("id"))
			return answer(w, http.StatusOK, i, err)
		},
		"DELETE /v1/interpreters/{id}": func(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
			if err := decode(w, r, &struct{}{}); err != nil {
				return err
			}
			return done(w, s.Control.Interpreters.Delete(r.Context(), caller, r.PathValue("id")))
		},
		"POST /v1/interpreters/{id}/eval":      s.evaluate,
		"POST /v1/interpreters/{id}/resume":    s.resumeEvaluation,
		"POST /v1/interpreters/{id}/cancel":    s.cancelEvaluation,
		"POST /v1/interpreters/{id}/fork":      s.forkInterpreter,
		"GET /v1/interpreters/{id}/evaluation": s.getEvaluation,
		"GET /v1/interpreters/{id}/declarations": func(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
			text, err := s.Control.Interpreters.Declarations(r.Context(), caller, r.PathValue("id"))
			return answer(w, http.StatusOK, map[string]string{"typescript": text}, err)
		},
	}
}

func (s *server) createInterpreter(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	var req struct {
		warren.InterpreterSpec
		ProxyConfig proxyConfig `json:"proxy_config"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	req.InterpreterSpec.ProxyConfig = req.ProxyConfig.config
	i, err := s.Control.Interpreters.Create(r.Context(), caller, req.InterpreterSpec)
	return answer(w, http.StatusCreated, i, err)
}

func (s *server) forkInterpreter(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	var req struct {
		Name string `json:"name"`
	}
	if err := decode(w, r, &req); err != nil {
		return err
	}
	i, err := s.Control.Interpreters.Fork(r.Context(), caller, r.PathValue("id"), req.Name)
	return answer(w, http.StatusCreated, i, err)
}

func (s *server) evaluate(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	var req struct {
		Code *string `json:"code"`
	}
	if err := reply.Decode(w, r, &req); err != nil {
		return err
	} else if req.Code == nil {
		return warren.Invalidf("code", "code is missing")
	}
	return s.submit(w, r, caller, script.Order{Code: req.Code})
}

func (s *server) resumeEvaluation(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	var req struct {
		Results []struct {
			ID    string           `json:"id"`
			Value json.RawMessage  `json:"value"`
			Error *string          `json:"error"`
			Kind  warren.ErrorKind `json:"kind"`
		} `json:"results"`
	}
	if err := reply.DecodeUpTo(w, r, maxResultsBody, &req); err != nil {
		return err
	}
	var order script.Order
	for _, given := range req.Results {
		result := warren.ToolResult{ID: given.ID, Value: given.Value, Kind: given.Kind}
		switch {
		case given.Error != nil && len(given.Value) > 0 && string(given.Value) != "null":
			return warren.Invalidf("results", "give %.64s a value or an error, not both", given.ID)
		case given.Kind != "" && (given.Error == nil || !slices.Contains(resultKinds, given.Kind)):
			return warren.Invalidf("results.kind", "kind goes with an error, and must be one of %v", resultKinds)
		case given.Error != nil:
			result.Error = cmp.Or(*given.Error, "the tool failed")
		}
		order.Results = append(order.Results, result)
	}
	return s.submit(w, r, caller, order)
}

var resultKinds = []warren.ErrorKind{warren.KindToolFailed, warren.KindBadArguments, warren.KindDenied, warren.KindOutcomeUnknown}

func (s *server) cancelEvaluation(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	if err := reply.Decode(w, r, &struct{}{}); err != nil {
		return err
	}
	return s.submit(w, r, caller, script.Order{Cancel: true})
}

func (s *server) submit(w http.ResponseWriter, r *http.Request, caller control.Caller, order script.Order) error {
	return s.answerEvaluation(w, r, maxEvaluationWait, func(waiting context.Context) (warren.Evaluation, error) {
		return s.Control.Interpreters.Submit(r.Context(), waiting, caller, r.PathValue("id"), order)
	})
}

func (s *server) getEvaluation(w http.ResponseWriter, r *http.Request, caller control.Caller) error {
	return s.answerEvaluation(w, r, 0, func(waiting context.Context) (warren.Evaluation, error) {
		return s.Control.Interpreters.Evaluation(r.Context(), waiting, caller, r.PathValue("id"))
	})
}

// answerEvaluation answers with an evaluation. Its context ends after wait_seconds, or when the node is about to.
func (s *server) answerEvaluation(
	w http.ResponseWriter, r *http.Request, byDefault int64, get func(context.Context) (warren.Evaluation, error),
) error {
	q, queryErr := reply.Query(r, "wait_seconds")
	wait, err := number(q, "wait_seconds", 0, maxEvaluationWait, byDefault)
	if err := cmp.Or(queryErr, err); err != nil {
		return err
	}
	waiting, cancel := context.WithTimeout(r.Context(), time.Duration(wait)*time.Second)
	defer cancel()
	defer context.AfterFunc(s.Closing, cancel)()
	e, err := get(waiting)
	return answer(w, http.StatusOK, e, err)
}
