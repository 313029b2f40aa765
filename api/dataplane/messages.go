package dataplane

import (
	"bytes"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/warren-sandbox/warren"
)

// What the server sends. Type is empty in a server-sent event, which names it apart.
type (
	started struct {
		Type      string `json:"type,omitempty"`
		CommandID string `json:"command_id"`
		PID       int    `json:"pid"`
	}
	output struct {
		Type string `json:"type,omitempty"`
		// Data is a string, or bytes to be sent in base64.
		Data   any   `json:"data"`
		Offset int64 `json:"offset"`
	}
	exited struct {
		Type     string           `json:"type,omitempty"`
		ExitCode int              `json:"exit_code"`
		Cause    warren.ExitCause `json:"cause,omitempty"`
	}
	failed struct {
		Type      string `json:"type,omitempty"`
		ErrorType string `json:"error_type"`
		Error     string `json:"error"`
	}
)

// What a client sends on a WebSocket.
type (
	typed struct {
		Type string `json:"type"`
	}
	executeMessage struct {
		typed
		program
		lifetime
		size
		encoding
		PTY             bool `json:"pty"`
		CloseStdin      bool `json:"close_stdin"`
		SSHAgentForward bool `json:"ssh_agent_forward"`
	}
	reconnectMessage struct {
		typed
		position
		encoding
	}
	inputMessage struct {
		typed
		Data string `json:"data"`
	}
	resizeMessage struct {
		typed
		size
	}

	size struct {
		Cols uint16 `json:"cols"`
		Rows uint16 `json:"rows"`
	}
	encoding struct {
		Encoding string `json:"encoding"`
	}
)

// opening is what an execute or a reconnect asks for.
type opening struct {
	order
	base64 bool
}

func noAgentForwarding(what string) error {
	return &failure{http.StatusBadRequest, typeUnsupported,
		what + " is not supported: Warren doesn't forward SSH agents; upload a key that is made for the sandbox"}
}

func parseExecute(message []byte, sandbox warren.RunConfig) (opening, error) {
	var m executeMessage
	if err := decodeMessage(message, &m); err != nil {
		return opening{}, err
	}
	if m.SSHAgentForward {
		return opening{}, noAgentForwarding("ssh_agent_forward")
	}
	exec, err := m.exec(sandbox, m.PTY)
	if err != nil {
		return opening{}, err
	}
	if err := m.apply(&exec); err != nil {
		return opening{}, err
	}
	exec.CloseStdin = m.CloseStdin
	exec.Cols = m.Cols
	exec.Rows = m.Rows
	exec.Raw, err = m.isBase64()
	return opening{order{exec: &exec}, exec.Raw}, err
}

func parseReconnect(message []byte) (o opening, err error) {
	var m reconnectMessage
	if err := decodeMessage(message, &m); err != nil {
		return o, err
	}
	o.attach, err = m.attach()
	if err != nil {
		return o, err
	}
	o.base64, err = m.isBase64()
	return o, err
}

func (e encoding) isBase64() (bool, error) {
	if e.Encoding != "" && e.Encoding != "base64" {
		return false, warren.Invalidf("encoding", `encoding %q is unknown; use "base64", or leave it out for text`, e.Encoding)
	}
	return e.Encoding == "base64", nil
}

// decodeMessage refuses an unknown or mistyped field by name.
func decodeMessage(message []byte, v any) error {
	dec := json.NewDecoder(bytes.NewReader(message))
	dec.DisallowUnknownFields()
	err := dec.Decode(v)
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		field := mistyped.Field[strings.LastIndexByte(mistyped.Field, '.')+1:]
		return warren.Invalidf(field, "%s can't be a JSON %s", field, mistyped.Value)
	}
	if err != nil {
		return warren.Errorf(warren.ErrInvalid, "%s", strings.TrimPrefix(err.Error(), "json: "))
	}
	return nil
}
