package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

type message struct {
	Type, Data, Error, Cause string
	ErrorType                string `json:"error_type"`
	Offset                   int64
	PID                      int
	ExitCode                 int `json:"exit_code"`
}

// socket is a raw connection to the exec route.
type socket struct {
	t    *testing.T
	conn *websocket.Conn
	// stdout is what has come so far, from the offset first.
	stdout strings.Builder
	first  int64
}

func (u *user) socket(sb warren.Sandbox, messages ...string) *socket {
	u.t.Helper()
	conn, _, err := websocket.Dial(u.t.Context(), sb.DataplaneURL+"/execute/ws", &websocket.DialOptions{HTTPHeader: http.Header{"X-Api-Key": {u.key}}}) //nolint:bodyclose // Dial closes it.
	must(u.t, err)
	// The Python SDK drops anything longer.
	conn.SetReadLimit(1 << 20)
	s := &socket{t: u.t, conn: conn}
	u.t.Cleanup(s.close)
	s.send(messages...)
	return s
}

func (s *socket) close() { _ = s.conn.CloseNow() }

func (s *socket) send(messages ...string) {
	s.t.Helper()
	for _, m := range messages {
		must(s.t, s.conn.Write(s.t.Context(), websocket.MessageText, []byte(m)))
	}
}

// until reads up to a message of that type.
func (s *socket) until(kind string) message {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), 5*time.Minute)
	defer cancel()
	for {
		_, data, err := s.conn.Read(ctx)
		must(s.t, err)
		var m message
		must(s.t, json.Unmarshal(data, &m))
		if m.Type == "stdout" {
			if s.stdout.Len() == 0 {
				s.first = m.Offset
			}
			testenv.Equal(s.t, "offset", m.Offset, s.first+int64(s.stdout.Len()))
			s.stdout.WriteString(m.Data)
		}
		switch m.Type {
		case kind:
			return m
		case "exit", "error":
			s.t.Fatalf("got %s while waiting for %s", data, kind)
		}
	}
}

func TestExec(t *testing.T) {
	u := newUser(t, commonNode(t))
	sb := u.create(client.SandboxSpec{})
	gone := func(u *user, pid int) {
		u.sh(sb, fmt.Sprintf("timeout 100 sh -c 'while [ -e /proc/%d ]; do sleep 0.1; done'", pid))
	}

	t.Run("a command outlives its socket, and is taken up at an offset", func(t *testing.T) {
		u := u.in(t)
		first := u.socket(sb, `{"type":"execute","command_id":"long","command":"echo one; read -r x; echo $x; cat"}`)
		first.until("stdout")
		first.close()
		// The JavaScript SDK can send these before it says which command they are for.
		second := u.socket(sb, `{"type":"input","data":"two\n"}`, `{"type":"close_stdin"}`, `{"type":"reconnect","command_id":"long","stdout_offset":2}`)
		second.until("started")
		testenv.Equal(t, "exit code", second.until("exit").ExitCode, 0)
		testenv.Equal(t, "output", second.stdout.String(), "e\ntwo\n")
	})

	t.Run("several clients follow one command", func(t *testing.T) {
		u := u.in(t)
		const start = `{"type":"execute","command_id":"shared","command":"read -r x; echo $x"}`
		a := u.socket(sb, start)
		pid := a.until("started").PID
		b := u.socket(sb, start)
		testenv.Equal(t, "pid", b.until("started").PID, pid)
		b.send(`{"type":"input","data":"both\n"}`)
		for _, s := range []*socket{a, b} {
			s.until("exit")
			testenv.Equal(t, "output", s.stdout.String(), "both\n")
		}
	})

	for name, options := range map[string]string{"kill_on_disconnect": `"kill_on_disconnect":true`, "idle_timeout_seconds": `"idle_timeout_seconds":1`} {
		t.Run(name+" ends a command that is left", func(t *testing.T) {
			u := u.in(t)
			s := u.socket(sb, `{"type":"execute","command":"sleep 1000","timeout_seconds":0,`+options+`}`)
			pid := s.until("started").PID
			s.close()
			gone(u, pid)
		})
	}

	t.Run("a kill counts although the socket closes straight after it", func(t *testing.T) {
		u := u.in(t)
		s := u.socket(sb, `{"type":"execute","command":"sleep 1000","timeout_seconds":0}`)
		pid := s.until("started").PID
		s.send(`{"type":"kill"}`)
		s.close()
		gone(u, pid)
	})

	t.Run("a timeout is an error that follows the output", func(t *testing.T) {
		s := u.in(t).socket(sb, `{"type":"execute","command":"echo partial; sleep 1000","timeout_seconds":5}`)
		testenv.Equal(t, "error", s.until("error").ErrorType, "CommandTimeout")
		testenv.Equal(t, "output", s.stdout.String(), "partial\n")
	})

	t.Run("a timeout ends what has left the process group, and spares a daemon", func(t *testing.T) {
		u := u.in(t)
		s := u.socket(sb, `{"type":"execute","command":"setsid sleep 1000 & echo $!; timeout 1000 sleep 1000 & echo $!; wait","timeout_seconds":5}`)
		s.until("error")
		var daemon, child int
		_, err := fmt.Sscan(s.stdout.String(), &daemon, &child)
		must(t, err)
		gone(u, child)
		u.sh(sb, fmt.Sprint("kill ", daemon))
	})

	t.Run("an unknown command and an expired one are told apart", func(t *testing.T) {
		u := u.in(t)
		testenv.Equal(t, "error", u.socket(sb, `{"type":"reconnect","command_id":"never"}`).until("error").ErrorType, "CommandNotFound")
		s := u.socket(sb, `{"type":"execute","command_id":"brief","command":"true","ttl_seconds":1}`)
		s.until("exit")
		s.close()
		u.sh(sb, "sleep 2")
		testenv.Equal(t, "error", u.socket(sb, `{"type":"reconnect","command_id":"brief"}`).until("error").ErrorType, "SessionExpired")
	})

	t.Run("a slow reader loses nothing, and a late one resumes at the oldest byte", func(t *testing.T) {
		u := u.in(t)
		const size = 24 << 20
		s := u.socket(sb, fmt.Sprintf(`{"type":"execute","command_id":"flood","timeout_seconds":0,"command":"head -c %d /dev/zero | tr '\\0' x"}`, size))
		u.sh(sb, "sleep 3")
		s.until("exit")
		testenv.Equal(t, "bytes", s.stdout.Len(), size)
		late := u.socket(sb, `{"type":"reconnect","command_id":"flood"}`)
		contains(t, late.until("stderr").Data, fmt.Sprintf("warren: %d bytes of output were dropped", late.first))
		late.until("exit")
		if late.first == 0 || late.first+int64(late.stdout.Len()) != size {
			t.Errorf("the replay has %d bytes from offset %d", late.stdout.Len(), late.first)
		}
	})

	t.Run("a bare shell on a pty is resized, interrupted and ended", func(t *testing.T) {
		s := u.in(t).socket(sb, `{"type":"execute","pty":true,"timeout_seconds":0}`)
		await := func(text string) {
			for !strings.Contains(s.stdout.String(), text) {
				s.until("stdout")
			}
		}
		s.send(`{"type":"resize","cols":132,"rows":43}`, `{"type":"input","data":"sh -c 'stty size; exec sleep 1000'\n"}`)
		await("43 132")
		s.send(`{"type":"input","data":"\u0003"}`)
		await("^C")
		s.send(`{"type":"input","data":"exit\n"}`)
		testenv.Equal(t, "exit code", s.until("exit").ExitCode, 130)
	})

	t.Run("the Go client resizes, searches and kills", func(t *testing.T) {
		input, keys := io.Pipe()
		defer keys.Close()
		p, err := u.Start(t.Context(), sb.Name, client.Command{Line: "read -r; stty size >/tmp/size; sleep 1000", Stdin: input, Terminal: &client.TerminalSize{Cols: 80, Rows: 24}})
		must(t, err)
		must(t, p.Resize(t.Context(), client.TerminalSize{Cols: 100, Rows: 50}))
		_, err = io.WriteString(keys, "\n")
		must(t, err)
		testenv.Eventually(t, "the command has written its size", func() bool {
			found, err := u.Grep(t.Context(), sb.Name, client.GrepQuery{Pattern: "50 100", Path: "/tmp", Glob: "size"})
			return err == nil && len(found.Matches) == 1
		})
		must(t, p.Kill(t.Context()))
		code, err := p.Wait()
		must(t, err)
		testenv.Equal(t, "exit code", code, 137)
	})

	t.Run("a command may be longer than the kernel allows an argument", func(t *testing.T) {
		testenv.Equal(t, "output", u.in(t).sh(sb, "wc -c <<'E'\n"+strings.Repeat("x", 299999)+"\nE"), "300000")
	})

	t.Run("HTTP gives the result, and names what is wrong", func(t *testing.T) {
		u, path := u.in(t), "/v2/sandboxes/"+sb.ID+"/execute"
		u.expect("POST", path, `{"command":"echo $A; exit 2","env":{"A":"b"}}`, 200, `"stdout":"b\n"`, `"exit_code":2`)
		u.expect("POST", path, `{"command":"true","cwd":"/absent"}`, 400, "/absent")
		u.expect("POST", path, `{"command":"true","run_config":{"user":"ghost"}}`, 400, "ghost")
		u.expect("POST", path, `{"command":"true","shell":"/bin/fish"}`, 400, "no shell /bin/fish")
		u.expect("POST", path, `{"command":"true","cwd":"/","run_config":{}}`, 400, "run_config")
		u.expect("POST", path, `{"command":`, 422, "JSON")
	})
}
