package dataplane

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
	"github.com/warren-sandbox/warren/guest/client"
	"github.com/warren-sandbox/warren/guest/wire"
)

const (
	// maxHeldOutput bounds each stream of a command that is answered in one piece.
	maxHeldOutput = 8 << 20
	// timeoutExitCode is the one that timeout(1) uses.
	timeoutExitCode = 124
)

// execute runs a command to its end and answers with its output. A timeout is a
// result and not an error: that keeps the output, and no client repeats it.
func (s *server) execute(w http.ResponseWriter, r *http.Request, t Target) {
	var req struct {
		program
		Timeout *float64 `json:"timeout"`
	}
	if err := reply.Decode(w, r, &req); err != nil {
		refuse(w, err)
		return
	}
	exec, err := req.exec(t.Run, false)
	if err == nil {
		exec.Timeout, err = seconds("timeout", req.Timeout, defaultTimeout, 0)
	}
	if err == nil && t.shut() {
		err = errUnshared
	}
	if err != nil {
		refuse(w, err)
		return
	}
	// KillOnDisconnect would end the command when the node restarts, too.
	exec.CloseStdin, exec.IdleTimeout = true, defaultIdleTimeout

	var res result
	f := s.run(r.Context(), t.Guest, exec, &res)
	if f != nil && f.kind != typeTimeout {
		f.once().write(w)
		return
	}
	if f != nil {
		res.cause, res.exitCode = warren.ExitTimeout, timeoutExitCode
		res.note(f.message)
	}
	t.Release()
	w.Header().Set("Content-Type", "application/json")
	res.encode(s.paced(w))
}

// run kills the command if the caller goes away. It sees the start through
// first, or the kill could arrive before there is anything to kill.
func (s *server) run(ctx context.Context, guest *client.Client, exec wire.Exec, res *result) *failure {
	a, f := s.attach(context.WithoutCancel(ctx), guest, order{exec: &exec})
	if f != nil {
		return f
	}
	defer a.stop(nil)
	defer context.AfterFunc(ctx, func() { a.stop(context.Cause(ctx)) })()

	exit, f := a.follow(res.add)
	res.exitCode, res.cause = exit.ExitCode, exit.Cause
	if res.stderrCut && res.cause != "" {
		// The guest's own line was in the part that is cut.
		res.note("the cause of the command's end is " + string(res.cause))
	}
	if res.truncated {
		res.note(fmt.Sprintf("output was cut at %d MiB a stream; stream the command, or send its output to a file", maxHeldOutput>>20))
	}
	if f != nil && errors.Is(context.Cause(ctx), context.Canceled) && s.closing.Err() == nil {
		if f := s.kill(ctx, guest, exec.ID); f != nil && f.lost() {
			s.log.WarnContext(ctx, "could not kill an abandoned command", "command", exec.ID, "error", f)
		}
	}
	return f
}

type result struct {
	stdout, stderr []byte
	// stdoutCut and stderrCut keep later output from following a gap.
	stdoutCut, stderrCut bool
	exitCode             int
	cause                warren.ExitCause
	truncated            bool
}

func (r *result) add(e client.Event) error {
	held, cut := &r.stdout, &r.stdoutCut
	if e.Kind == client.Stderr {
		held, cut = &r.stderr, &r.stderrCut
	}
	if *cut {
		return nil
	}
	if room := maxHeldOutput - len(*held); len(e.Data) > room {
		e.Data, *cut, r.truncated = e.Data[:wholeRunes(e.Data[:room])], true, true
	}
	*held = append(*held, e.Data...)
	return nil
}

// note adds a line to stderr, as the SDKs drop the fields that they don't know.
func (r *result) note(message string) {
	if len(r.stderr) > 0 && !bytes.HasSuffix(r.stderr, []byte("\n")) {
		r.stderr = append(r.stderr, '\n')
	}
	r.stderr = fmt.Appendf(r.stderr, "warren: %s\n", message)
}

func (r *result) encode(w io.Writer) {
	fmt.Fprintf(w, `{"exit_code":%d,`, r.exitCode)
	if r.cause != "" {
		fmt.Fprintf(w, `"cause":%q,`, r.cause)
	}
	fmt.Fprintf(w, `"timed_out":%t,"truncated":%t,"stdout":"`, r.cause == warren.ExitTimeout, r.truncated)
	escape(w, r.stdout)
	fmt.Fprint(w, `","stderr":"`)
	escape(w, r.stderr)
	fmt.Fprintln(w, `"}`)
}

// escape writes the inside of a JSON string a piece at a time, because escaping
// can grow it sixfold.
func escape(w io.Writer, b []byte) {
	for len(b) > 0 {
		n := len(b)
		if n > wire.MaxOutput {
			n = wholeRunes(b[:wire.MaxOutput])
		}
		quoted := marshal(string(b[:n]))
		if _, err := w.Write(quoted[1 : len(quoted)-1]); err != nil {
			return
		}
		b = b[n:]
	}
}

// marshal encodes a value that can't fail to encode.
func marshal(v any) []byte {
	var b bytes.Buffer
	enc := json.NewEncoder(&b)
	enc.SetEscapeHTML(false)
	_ = enc.Encode(v)
	return bytes.TrimSuffix(b.Bytes(), []byte("\n"))
}
