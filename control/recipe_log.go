package control

import (
	"bytes"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	// maxLogBytes bounds the lines that a log has, each of which counts as its text and lineBytes.
	maxLogBytes  = 512 << 10
	lineBytes    = 64
	maxLineBytes = 4 << 10
)

// LogLine is one line of a build's log.
type LogLine struct {
	At   time.Time
	Text string
}

// buildLog keeps the last lines that were written to it. It is safe for concurrent use, and its zero value is ready.
type buildLog struct {
	mu   sync.Mutex
	kept []LogLine
	size int
	// dropped counts the lines that came before kept.
	dropped int
	partial []byte
}

func (l *buildLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for piece := range bytes.Lines(p) {
		text, whole := bytes.CutSuffix(piece, []byte("\n"))
		l.partial = append(l.partial, text[:min(len(text), maxLineBytes-len(l.partial))]...)
		if whole {
			l.endLine()
		}
	}
	return len(p), nil
}

// flush ends a last line that has no newline.
func (l *buildLog) flush() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.partial) > 0 {
		l.endLine()
	}
}

func (l *buildLog) endLine() {
	text := strings.ToValidUTF8(strings.TrimSuffix(string(l.partial), "\r"), "?")
	l.partial = l.partial[:0]
	l.kept = append(l.kept, LogLine{time.Now().UTC(), text})
	l.size += len(text) + lineBytes
	for l.size > maxLogBytes {
		l.size -= len(l.kept[0].Text) + lineBytes
		l.kept = l.kept[1:]
		l.dropped++
	}
}

// lines returns up to limit lines from an offset. A reader counts what it is given, so a line that was dropped leaves a mark.
func (l *buildLog) lines(offset, limit int) []LogLine {
	l.mu.Lock()
	defer l.mu.Unlock()
	var marks []LogLine
	if offset < l.dropped {
		marks = slices.Repeat([]LogLine{{l.kept[0].At, "(dropped)"}}, min(l.dropped-offset, limit))
	}
	rest := l.kept[min(max(offset-l.dropped, 0), len(l.kept)):]
	return append(marks, rest[:min(len(rest), limit-len(marks))]...)
}
