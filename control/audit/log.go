// Package audit keeps a node's events, in files of bounded size.
//
// Each user has streams for traffic, approvals and changes, and the largest stream
// gives way. So a guest that floods the log pushes out events of the same kind, and
// its owner's before anyone else's.
//
// It is implementation, and no part of Warren's Go API.
package audit

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
)

const (
	// formatDir holds this version of the format: a directory for each stream, with
	// files that are named by their first event, and have one event in JSON on each line.
	formatDir = "v1"
	suffix    = ".jsonl"
	// MinBytes is the least that a log can be bounded to.
	MinBytes       = 1 << 20
	maxSegmentSize = 1 << 20
	// blockBytes is the least that a file takes.
	blockBytes = 4 << 10
)

type segment struct{ first, bytes int64 }

type stream struct {
	dir string
	// segments has the oldest first. An entry is never edited but for the last one's size.
	segments []segment
	// last is at least the id of its newest event.
	last, bytes int64
	// file is nil until this run has written to it, and after a write that failed.
	file *os.File
}

func (s *stream) path(seg segment) string {
	return filepath.Join(s.dir, fmt.Sprintf("%020d%s", seg.first, suffix))
}

// Log is one node's audit events, in files of a bounded size. It is safe for concurrent use.
type Log struct {
	dir, node string
	limit     int64
	log       *slog.Logger

	mu          sync.Mutex
	streams     map[string]*stream
	last, bytes int64
	// lost counts, by user, the events that couldn't be written and are yet to be reported.
	lost map[string]int
	// grew is closed at the next event, if anyone waits for one.
	grew   chan struct{}
	closed bool
}

// Open returns the log in dir, which holds up to limit bytes. It writes nothing yet.
func Open(dir, node string, limit int64, log *slog.Logger) (*Log, error) {
	l := &Log{dir: filepath.Join(dir, formatDir), node: node, limit: limit, log: log, streams: map[string]*stream{}, lost: map[string]int{}}
	dirs, err := os.ReadDir(l.dir)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return nil, err
	}
	for _, entry := range dirs {
		s := &stream{dir: filepath.Join(l.dir, entry.Name())}
		files, _ := os.ReadDir(s.dir)
		for _, file := range files {
			first, err := strconv.ParseInt(strings.TrimSuffix(file.Name(), suffix), 10, 64)
			if info, statErr := file.Info(); err == nil && statErr == nil {
				s.segments, s.bytes = append(s.segments, segment{first, info.Size()}), s.bytes+info.Size()+blockBytes
			}
		}
		if len(s.segments) > 0 {
			newest := s.segments[len(s.segments)-1]
			s.last = newest.first
			for id := range lines(s.path(newest), newest.bytes) {
				s.last = id
			}
			l.streams[entry.Name()], l.bytes, l.last = s, l.bytes+s.bytes, max(l.last, s.last)
		}
	}
	l.trim()
	return l, nil
}

// Close drops any later event.
func (l *Log) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	for _, s := range l.streams {
		s.finish()
	}
}

func (s *stream) finish() {
	if s.file != nil {
		_ = s.file.Close()
		s.file = nil
	}
}

// userKey is a user's name in a form that suits any filesystem.
func userKey(user string) string {
	sum := sha256.Sum256([]byte(user))
	return fmt.Sprintf("%x-", sum[:12])
}

func streamName(e warren.Event) string {
	switch subject, _, _ := strings.Cut(e.Type, "."); subject {
	case "connection", "credential", "call", "evaluation":
		return userKey(e.User) + "traffic"
	case "approval":
		return userKey(e.User) + "approvals"
	}
	return userKey(e.User) + "changes"
}

// Record adds an event. It outlasts the node's process at once, but is not synced.
// One that can't be written is counted in the user's next.
func (l *Log) Record(e warren.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return
	}
	if n := l.lost[e.User]; n > 0 {
		notice := warren.Event{Type: "events.lost", User: e.User, Message: fmt.Sprintf("%d events couldn't be written", n)}
		if err := l.write(notice); err == nil {
			delete(l.lost, e.User)
		}
	}
	if err := l.write(e); err != nil {
		l.lost[e.User]++
		if l.lost[e.User] == 1 {
			l.log.Error("audit events are being lost", "user", e.User, "error", err)
		}
	}
}

func (l *Log) write(e warren.Event) (err error) {
	// An id follows the clock, so that it grows even if the files are removed.
	e.Time, e.Node = time.Now().UTC(), l.node
	l.last = max(l.last+1, e.Time.UnixMicro())
	e.ID = l.last
	line, err := json.Marshal(e)
	if err != nil {
		return err
	}
	name := streamName(e)
	if l.streams[name] == nil {
		l.streams[name] = &stream{dir: filepath.Join(l.dir, name)}
	}
	s := l.streams[name]
	if s.file == nil || s.segments[len(s.segments)-1].bytes >= min(maxSegmentSize, l.limit/64) {
		if err := l.begin(s, e.ID); err != nil {
			return err
		}
	}
	newest := &s.segments[len(s.segments)-1]
	n, err := s.file.WriteAt(append(line, '\n'), newest.bytes)
	if err != nil {
		// The next event is written over what there is of this one.
		return errors.Join(err, s.file.Truncate(newest.bytes))
	}
	newest.bytes += int64(n)
	s.bytes += int64(n)
	l.bytes += int64(n)
	s.last = e.ID
	l.trim()
	if l.grew != nil {
		close(l.grew)
		l.grew = nil
	}
	return nil
}

func (l *Log) begin(s *stream, first int64) (err error) {
	s.finish()
	if err := os.MkdirAll(s.dir, 0o700); err != nil {
		return err
	}
	s.file, err = os.OpenFile(s.path(segment{first: first}), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	s.segments = append(s.segments, segment{first: first})
	s.bytes += blockBytes
	l.bytes += blockBytes
	return nil
}

func (l *Log) trim() {
	for l.bytes > l.limit {
		largest := &stream{}
		for _, s := range l.streams {
			if s.bytes > largest.bytes {
				largest = s
			}
		}
		oldest := largest.segments[0]
		largest.segments = largest.segments[1:]
		if len(largest.segments) == 0 {
			largest.finish()
		}
		_ = os.Remove(largest.path(oldest))
		largest.bytes, l.bytes = largest.bytes-oldest.bytes-blockBytes, l.bytes-oldest.bytes-blockBytes
	}
}
