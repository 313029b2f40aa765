package dockerfile

import (
	"bytes"
	"regexp"
	"strings"
)

const (
	// An error quotes this much of a log.
	maxQuotedLines = 60
	maxLineBytes   = 1000
	// lastLines is how many it quotes if no step failed.
	lastLines = 20
)

var (
	// stepSummary begins what BuildKit says, at its end, of a step that failed.
	stepSummary = regexp.MustCompile(`^ > (.*):$`)
	// addFromURL matches the heading of a step, in which variables have their values.
	addFromURL = regexp.MustCompile(`^#\d+ \[[^]]*\] (ONBUILD )?ADD .*(://|\w@[\w.-]+:)`)
)

// logReader takes what the node needs to know from BuildKit's plain log.
type logReader struct {
	addsFromURL   bool
	ranOutOfSpace bool

	// line is the start of one that has yet to end.
	line []byte
	// step is the last that failed, and quoted has the lines since its summary began, or else the last ones.
	step   string
	quoted []string
}

func (l *logReader) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		text, ended := bytes.CutSuffix(piece, []byte("\n"))
		l.line = append(l.line, text[:min(len(text), 64<<10-len(l.line))]...)
		if ended {
			l.read(string(l.line))
			l.line = l.line[:0]
		}
	}
	return len(p), nil
}

func (l *logReader) read(line string) {
	l.addsFromURL = l.addsFromURL || addFromURL.MatchString(line)
	l.ranOutOfSpace = l.ranOutOfSpace || mentionsFullDisk(line)
	if match := stepSummary.FindStringSubmatch(line); match != nil {
		l.step = shorten(match[1])
		l.quoted = nil
		return
	}
	limit := lastLines
	if l.step != "" {
		limit = maxQuotedLines
	}
	if len(l.quoted) == limit {
		// A step's output comes first and the error last, with the Dockerfile's own lines between them.
		dropped := limit - lastLines
		l.quoted = append(l.quoted[:dropped], l.quoted[dropped+1:]...)
	}
	l.quoted = append(l.quoted, shorten(line))
}

func mentionsFullDisk(text string) bool {
	return strings.Contains(strings.ToLower(text), "no space left on device")
}

func shorten(line string) string { return strings.ToValidUTF8(line[:min(len(line), maxLineBytes)], "") }

// failure says why a build failed.
func (l *logReader) failure() string {
	message := "the build failed"
	if l.step != "" {
		message = "step " + l.step + " failed"
	}
	if l.ranOutOfSpace {
		message += ", perhaps because the builder's disk is too small"
	}
	return message + "; its output ends with:\n" + strings.TrimSpace(strings.Join(l.quoted, "\n"))
}
