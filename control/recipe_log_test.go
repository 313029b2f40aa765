package control

import (
	"fmt"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func textsOf(lines []LogLine) (texts []string) {
	for _, line := range lines {
		texts = append(texts, line.Text)
	}
	return texts
}

func TestABuildsLogHasWholeLinesOfText(t *testing.T) {
	var log buildLog
	for _, piece := range []string{"on", "e\r\ntw\xff", "\n", strings.Repeat("x", 2*maxLineBytes), "\nlast"} {
		fmt.Fprint(&log, piece)
	}
	log.flush()
	testenv.Equal(t, "the lines", textsOf(log.lines(0, 10)), []string{"one", "tw?", strings.Repeat("x", maxLineBytes), "last"})
	testenv.Equal(t, "a page", textsOf(log.lines(1, 1)), []string{"tw?"})
	testenv.Equal(t, "past the end", textsOf(log.lines(9, 1)), nil)
}

func TestABuildsLogKeepsItsEndAndItsOffsets(t *testing.T) {
	const count = 20_000
	var log buildLog
	for i := range count {
		fmt.Fprintln(&log, i)
	}
	testenv.Equal(t, "the start", textsOf(log.lines(0, 1)), []string{"(dropped)"})
	testenv.Equal(t, "where the kept lines begin", textsOf(log.lines(log.dropped-1, 2)), []string{"(dropped)", fmt.Sprint(log.dropped)})
	testenv.Equal(t, "the end", textsOf(log.lines(count-1, 5)), []string{fmt.Sprint(count - 1)})
}
