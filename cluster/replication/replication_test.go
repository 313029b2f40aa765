package replication

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/testenv"
)

const chunk = cowfs.ChunkBytes

// wire takes calls to a sender on loopback. tamper, if it is set, sees each batch of chunks.
type wire struct {
	to     string
	tamper func(body []byte) []byte
}

func (w *wire) RoundTrip(r *http.Request) (*http.Response, error) {
	r.URL.Host = w.to
	resp, err := http.DefaultTransport.RoundTrip(r)
	if err == nil && w.tamper != nil && strings.HasSuffix(r.URL.Path, callChunks) {
		body, _ := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		resp.Body = io.NopCloser(bytes.NewReader(w.tamper(body)))
	}
	return resp, err
}

// pair returns a transport that fetches, as any item, the file "state/f" of a directory that it also returns.
func pair(t *testing.T) (_ *Transport, _ *wire, source string) {
	dir, mux := t.TempDir(), http.NewServeMux()
	testenv.Must(t, os.Mkdir(filepath.Join(dir, "state"), 0o700))
	sender, err := New(Config{Digests: &cowfs.Digests{}, Offer: func(context.Context, Item) (string, []string, error) { return dir, []string{"state/f"}, nil }})
	testenv.Must(t, err)
	for method, handler := range sender.Handlers() {
		mux.Handle("/"+method, handler)
	}
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	w := &wire{to: server.Listener.Addr().String()}
	receiver, err := New(Config{Calls: w, Digests: &cowfs.Digests{}, Room: func(int64) error { return nil }})
	testenv.Must(t, err)
	return receiver, w, filepath.Join(dir, "state/f")
}

func random(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// fetch returns the chunks' worth of bytes that crossed the wire.
func fetch(t *testing.T, c *Transport, dir string, want []byte, basis Basis) int64 {
	t.Helper()
	before := c.Received.Load()
	testenv.Must(t, c.Fetch(t.Context(), "n", Item{}, dir, func(string) Basis { return basis }))
	if got, _ := os.ReadFile(filepath.Join(dir, "state/f")); !bytes.Equal(got, want) {
		t.Fatalf("%d bytes arrived, which are not the %d that were offered", len(got), len(want))
	}
	return (c.Received.Load() - before + chunk/2) / chunk
}

func TestOnlyChunksThatAreNewAreSent(t *testing.T) {
	dice := rand.New(rand.NewPCG(1, 1))
	for range 20 {
		c, _, source := pair(t)
		var old, data []byte
		had, fresh := map[int]bool{}, map[int]bool{}
		for range dice.IntN(6) {
			kind := dice.IntN(8)
			old, had[kind] = append(old, random(byte(kind), chunk)...), true
		}
		for range dice.IntN(12) {
			switch kind := dice.IntN(11); {
			case kind == 8:
				data = append(data, bytes.Repeat([]byte("text"), chunk/4)...)
			case kind > 8:
				data = append(data, make([]byte, chunk)...)
			default:
				if data = append(data, random(byte(kind), chunk)...); !had[kind] {
					fresh[kind] = true
				}
			}
		}
		data = append(data, random(99, dice.IntN(3)*512)...)
		basis := filepath.Join(t.TempDir(), "old")
		testenv.Must(t, errors.Join(os.WriteFile(source, data, 0o600), os.WriteFile(basis, old, 0o600)))
		testenv.Equal(t, "chunks sent", fetch(t, c, t.TempDir(), data, Basis{Paths: []string{basis + "-missing", basis}, Link: true}), int64(len(fresh)))
	}
}

func TestAFetchThatIsCutShortOrTamperedWithGoesOnFromWhatWasGood(t *testing.T) {
	for says, tamper := range map[string]func([]byte) []byte{
		"unexpected EOF":           func(body []byte) []byte { return body[:13*chunk/2] },
		"doesn't match its digest": func(body []byte) []byte { body[13*chunk/2]++; return body },
	} {
		c, w, source := pair(t)
		data, dir := random(1, 10*chunk), t.TempDir()
		testenv.Must(t, os.WriteFile(source, data, 0o600))
		w.tamper = tamper
		testenv.Fails(t, c.Fetch(t.Context(), "n", Item{}, dir, func(string) Basis { return Basis{} }), nil, says)
		w.tamper = nil
		testenv.Equal(t, "chunks sent by the second try", fetch(t, c, dir, data, Basis{}), 4)
	}
}

func TestAFileThatIsTheSameIsLinkedAndThenNeverWritten(t *testing.T) {
	c, _, source := pair(t)
	data, dir, own := random(1, 2*chunk), t.TempDir(), filepath.Join(t.TempDir(), "own")
	testenv.Must(t, errors.Join(os.WriteFile(source, data, 0o600), os.WriteFile(own, data, 0o600)))
	fetch(t, c, dir, data, Basis{Paths: []string{own}, Link: true})
	mine, _ := os.Stat(own)
	fetched, _ := os.Stat(filepath.Join(dir, "state/f"))
	testenv.Equal(t, "it is linked", os.SameFile(mine, fetched), true)

	other := random(2, 3*chunk)
	testenv.Must(t, os.WriteFile(source, other, 0o600))
	fetch(t, c, dir, other, Basis{})
	kept, _ := os.ReadFile(own)
	testenv.Equal(t, "the linked file is as it was", bytes.Equal(kept, data), true)
}
