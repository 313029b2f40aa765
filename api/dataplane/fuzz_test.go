package dataplane

import (
	"bytes"
	"context"
	"path"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/warren-sandbox/warren/guest/wire"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// FuzzSocketMessages takes a message on each line.
func FuzzSocketMessages(f *testing.F) {
	f.Add(`{"type":"input","data":"aGk="}
{"type":"execute","command":"cat","cwd":"../w","env":{"A":"1"},"timeout_seconds":1e-9,"ttl_seconds":-1,"encoding":"base64"}
{"type":"resize","cols":80,"rows":24}
{"type":"close_stdin"}
{"type":"kill"}`)
	f.Add(`{"type":"reconnect","command_id":"c","stdout_offset":5}` + "\n" + `{"type":"execute","argv":["a"],"pty":true}`)
	f.Fuzz(func(t *testing.T, messages string) {
		in := &inbox{socket: &socket{
			server: &server{waits: defaultWaits()}, stdin: newStdinQueue(), client: t.Context(),
			opened: make(chan opening, 1), killed: make(chan struct{}, 1), resized: make(chan size, 1),
		}}
		for message := range strings.Lines(messages) {
			if err := in.handle([]byte(message)); err != nil {
				if f := explain(context.Background(), commandError, err); f.status/100 != 4 || len(f.message) > 2*maxMessageBytes {
					t.Errorf("a bad message gets %d %.200q", f.status, f.message)
				}
				break
			}
		}
		if in.opening == nil {
			return
		} else if a := in.opening.attach; a.Stdout < 0 || a.Stderr < 0 || len(a.ID) > wire.MaxID {
			t.Errorf("the guest is asked for %+v", a)
		}
		if e := in.opening.exec; e != nil {
			if len(e.ID) > wire.MaxID || hasNUL(e.Command+e.Shell+e.Run.WorkDir+strings.Join(e.Argv, "")) ||
				e.Run.WorkDir != "" && !path.IsAbs(e.Run.WorkDir) || min(e.Timeout, e.IdleTimeout, e.TTL) < wire.Never {
				t.Errorf("the guest is asked for %+v", e)
			}
		}
	})
}

func FuzzText(f *testing.F) {
	f.Add([]byte("é😀\xff\xf0\x9f"), uint8(0))
	f.Fuzz(func(t *testing.T, output []byte, size uint8) {
		var (
			stream text
			sent   []byte
			read   int64
		)
		take := func(data []byte, offset int64) {
			if !utf8.Valid(data) || offset != int64(len(sent)) {
				t.Fatalf("got %q at %d, after %d bytes", data, offset, len(sent))
			}
			sent = append(sent, data...)
		}
		for piece := range slices.Chunk(output, int(size)+1) {
			take(stream.add(bytes.Clone(piece), read))
			read += int64(len(piece))
		}
		take(stream.end())
		testenv.Equal(t, "the text", string(sent), string(mend(output)))
	})
}
