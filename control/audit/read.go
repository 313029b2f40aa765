package audit

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
)

// readEvery bounds how often a reader that waits looks again.
const readEvery = 100 * time.Millisecond

// Query picks events.
type Query struct {
	// User is whose events are wanted. Empty means everyone's.
	User string
	// Sandbox is an id, or the name that a sandbox had at the time.
	Sandbox string
	// Interpreter is an id or a name.
	Interpreter string
	// Type is a whole type, or its subject.
	Type string
	// After is the id of the last event that was seen. With nil the newest are returned.
	After *int64
	Limit int
}

func (q Query) matches(line []byte) (e warren.Event, ok bool) {
	has := func(text string) bool { return bytes.Contains(line, []byte(text)) }
	if !has(q.Sandbox) || !has(q.Interpreter) || !has(q.Type) || json.Unmarshal(line, &e) != nil {
		return e, false
	}
	names := func(ref, id, name string) bool { return ref == "" || ref == id || ref == name }
	return e, names(q.Sandbox, e.SandboxID, e.SandboxName) && names(q.Interpreter, e.InterpreterID, e.InterpreterName) &&
		(q.Type == "" || strings.HasPrefix(e.Type+".", q.Type+"."))
}

// lines yields each whole line in the first bytes of a file, with its event's id.
func lines(path string, size int64) iter.Seq2[int64, []byte] {
	return func(yield func(int64, []byte) bool) {
		// It may have just been dropped.
		data, _ := os.ReadFile(path)
		for line := range bytes.Lines(data[:min(int64(len(data)), size)]) {
			number, _, _ := bytes.Cut(bytes.TrimPrefix(line, []byte(`{"id":`)), []byte(","))
			id, err := strconv.ParseInt(string(number), 10, 64)
			if err == nil && bytes.HasSuffix(line, []byte("\n")) && !yield(id, line) {
				return
			}
		}
	}
}

// Read returns events, the oldest first, and the id to go on after. If there are none
// it waits for one until ctx ends.
func (l *Log) Read(ctx context.Context, q Query) (events []warren.Event, next int64) {
	for {
		streams, last, grew := l.view(q)
		for _, s := range streams {
			events = append(events, s.read(q)...)
		}
		slices.SortFunc(events, func(a, b warren.Event) int { return cmp.Compare(a.ID, b.ID) })
		switch {
		case len(events) >= q.Limit && q.After != nil:
			return events[:q.Limit], events[q.Limit-1].ID
		case len(events) > 0:
			return events[max(len(events)-q.Limit, 0):], last
		case q.After != nil:
			last = max(last, *q.After)
		}
		q.After = &last
		select {
		case <-grew:
			time.Sleep(readEvery)
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			return nil, last
		}
	}
}

// view returns the streams that a query needs as they are now, and the newest id of all.
func (l *Log) view(q Query) (streams []stream, last int64, grew <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	owner := userKey(q.User)
	for name, s := range l.streams {
		if (q.User == "" || strings.HasPrefix(name, owner)) && (q.After == nil || s.last > *q.After) {
			streams = append(streams, stream{dir: s.dir, segments: slices.Clone(s.segments)})
		}
	}
	if l.grew == nil {
		l.grew = make(chan struct{})
	}
	return streams, l.last, l.grew
}

// read returns at least as many of the events that a query wants as its limit, if there are that many.
func (s stream) read(q Query) (events []warren.Event) {
	after := *cmp.Or(q.After, new(int64))
	if q.After == nil {
		slices.Reverse(s.segments)
	}
	for i, seg := range s.segments {
		if q.After != nil && i+1 < len(s.segments) && s.segments[i+1].first <= after {
			continue
		}
		for id, line := range lines(s.path(seg), seg.bytes) {
			if id <= after || q.After != nil && len(events) >= q.Limit {
				continue
			}
			if e, ok := q.matches(line); ok {
				events = append(events, e)
			}
		}
		if len(events) >= q.Limit {
			break
		}
	}
	return events
}

// Mark moves the log's position up to the clock, so that the logs of many nodes can be read from one place.
func (l *Log) Mark() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.last = max(l.last, time.Now().UnixMicro())
}
