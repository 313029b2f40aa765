package audit

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func open(t *testing.T, dir string) *Log {
	t.Helper()
	l, err := Open(dir, "n", MinBytes, slog.New(slog.DiscardHandler))
	testenv.Must(t, err)
	t.Cleanup(l.Close)
	return l
}

// now reads without waiting.
func (l *Log) now(q Query) (messages []string, next int64) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	events, next := l.Read(ctx, q)
	for _, e := range events {
		messages = append(messages, e.Message)
	}
	return messages, next
}

func TestFormatVersion1OpensWholeLessATornLine(t *testing.T) {
	const stored = `{"id":9000000000000000,"time":"2026-01-02T03:04:05Z","type":"credential.injected","node":"n","user":"ci","actor":"a","sandbox_id":"b","sandbox_name":"dev",` +
		`"snapshot_id":"s","approval_id":"p","key_id":"k","host":"a.test","port":443,"address":"203.0.113.1:443","method":"GET","path":"/","rule":"r","secrets":["K"],"bytes_sent":1,"bytes_received":2,"message":"m"}`
	dir := t.TempDir()
	stream := filepath.Join(dir, "v1/1b158839f8aa339e89bb50b1-traffic")
	testenv.Must(t, os.MkdirAll(stream, 0o700))
	testenv.Must(t, os.WriteFile(filepath.Join(stream, "00009000000000000000.jsonl"), []byte(stored+"\n"+`{"id":9000000000000001,"ti`), 0o600))
	l := open(t, dir)
	l.Record(warren.Event{Type: "connection.opened", User: "ci"})
	events, _ := l.Read(t.Context(), Query{User: "ci", Limit: 10})
	again, err := json.Marshal(events[0])
	testenv.Must(t, err)
	testenv.Equal(t, "the events", []any{len(events), string(again), events[len(events)-1].ID}, []any{2, stored, int64(9000000000000001)})
}

func TestPagesHoldEveryMatchOnceAndInOrderAcrossRestarts(t *testing.T) {
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	l := open(t, dir)
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	var all []warren.Event
	for i := range 1500 {
		e := warren.Event{User: pick("a", "b"), Type: pick("connection.opened", "connection.refused", "sandbox.ready"), SandboxID: pick("x", "y"), Message: fmt.Sprint(i)}
		if l.Record(e); i%400 == 0 {
			l.Close()
			l = open(t, dir)
		}
		all = append(all, e)
	}
	for range 20 {
		q := Query{User: pick("", "a"), Type: pick("", "connection", "connection.refused", "conn"), Sandbox: pick("", "x"), Limit: 20 + random.IntN(200)}
		var want, got []string
		for _, e := range all {
			if q.Type != "conn" && strings.HasPrefix(e.User, q.User) && strings.HasPrefix(e.Type, q.Type) && strings.HasPrefix(e.SandboxID, q.Sandbox) {
				want = append(want, e.Message)
			}
		}
		newest, _ := l.now(q)
		testenv.Equal(t, "the newest", newest, want[max(len(want)-q.Limit, 0):])
		q.After = new(int64)
		for page, next := l.now(q); len(page) > 0; page, next = l.now(q) {
			got, q.After = append(got, page...), &next
		}
		testenv.Equal(t, "all pages", got, want)
	}
}

func TestAFloodPushesOutOnlyItsOwnersTraffic(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir)
	l.Record(warren.Event{User: "quiet", Type: "connection.opened", Message: "kept"})
	l.Record(warren.Event{User: "loud", Type: "approval.approved", Message: "kept"})
	for i := range 20_000 {
		l.Record(warren.Event{User: "loud", Type: "connection.refused", Message: fmt.Sprint(i)})
	}
	oldest, _ := l.now(Query{After: new(int64), Limit: 3})
	newest, _ := l.now(Query{Limit: 1})
	if !slices.Equal(oldest[:2], []string{"kept", "kept"}) || oldest[2] == "0" || newest[0] != "19999" || cowfs.Allocated(dir) > MinBytes+64<<10 {
		t.Errorf("the log runs from %q to %q, and takes %d bytes", oldest, newest, cowfs.Allocated(dir))
	}
}

func TestAReaderWaitsForAMatchAndHearsOfWhatWasLost(t *testing.T) {
	dir := t.TempDir()
	l := open(t, dir)
	testenv.Must(t, os.WriteFile(filepath.Join(dir, formatDir), nil, 0o600))
	l.Record(warren.Event{User: "a", Type: "sandbox.ready"})
	l.Record(warren.Event{User: "a", Type: "sandbox.ready"})
	testenv.Must(t, os.Remove(filepath.Join(dir, formatDir)))
	_, next := l.now(Query{User: "a", Limit: 1})
	go func() {
		l.Record(warren.Event{User: "b", Type: "sandbox.ready"})
		l.Record(warren.Event{User: "a", Type: "sandbox.ready"})
	}()
	events, _ := l.Read(t.Context(), Query{User: "a", After: &next, Limit: 1})
	testenv.Equal(t, "the next event", events[0].Message, "2 events couldn't be written")
}
