package sim

import (
	"fmt"
	"strings"
	"sync"
	"time"
)

// shownLines is how many of the journal's last lines a failure shows in full. Before those it leaves out the nodes' logs.
const shownLines = 400

// journal is the history of a run: its operations and faults, among the nodes' logs.
type journal struct {
	began time.Time

	mu    sync.Mutex
	lines []line
}

type line struct {
	text  string
	isLog bool
}

func (j *journal) add(isLog bool, text string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, line{text: fmt.Sprintf("%9.3f %s", time.Since(j.began).Seconds(), text), isLog: isLog})
}

func (j *journal) note(format string, args ...any) { j.add(false, fmt.Sprintf(format, args...)) }

// Write takes one line of a node's log.
func (j *journal) Write(p []byte) (int, error) {
	_, afterTime, _ := strings.Cut(strings.TrimSpace(string(p)), " ")
	j.add(true, "      "+afterTime)
	return len(p), nil
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	var text strings.Builder
	for i, l := range j.lines {
		if !l.isLog || i >= len(j.lines)-shownLines {
			text.WriteString(l.text + "\n")
		}
	}
	return text.String()
}
