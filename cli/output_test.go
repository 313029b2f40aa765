package cli

import (
	"encoding/json"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

const hostile = "a\x1b]52;c;eA==\a\u009b2J\x7f\u202e\u2028\u200b\U000e0041\r\n\tb é👩\u200d💻"

func TestHostileTextStaysTextInEveryKindOfOutput(t *testing.T) {
	printed := func(asJSON bool, write func(*output) error) string {
		var text strings.Builder
		cmd := &cobra.Command{}
		cmd.SetOut(&text)
		testenv.Must(t, write(&output{cmd: cmd, json: asJSON}))
		return text.String()
	}
	inTable := func(o *output) error {
		return table(o, []string{hostile}, "A\tB", func(s string) []any { return []any{"\xff", s} })
	}
	testenv.Equal(t, "a table", printed(false, inTable), "A  B\n\ufffd  a?]52;c;eA==??2J????????b é👩\u200d💻\n")
	testenv.Equal(t, "a value", printed(false, func(o *output) error { return o.value(nil, hostile) }), "a?]52;c;eA==??2J??????\n\tb é👩\u200d💻\n")

	encoded := printed(true, inTable)
	testenv.Equal(t, "JSON, made printable again", printable(encoded, '\n'), encoded)
	var decoded []string
	testenv.Must(t, json.Unmarshal([]byte(encoded), &decoded))
	testenv.Equal(t, "JSON's value", decoded, []string{hostile})

	var stderr strings.Builder
	filter := NewRoot().Commands()[0].ErrOrStderr().(plainText)
	filter.Writer = &stderr
	// One control character comes in two writes.
	for _, piece := range []string{"a\x1b[2J\r\nb\rc\xc2", "\x9b"} {
		_, _ = io.WriteString(filter, piece)
	}
	testenv.Equal(t, "stderr", stderr.String(), "a?[2J\nb\nc\ufffd\ufffd")
}

func TestTopPutsTheBusiestFirstAndGuessesNothing(t *testing.T) {
	at := func(second int64, name string, cpu float64) warren.SandboxUsage {
		return warren.SandboxUsage{ID: name, Name: name, MeasuredAt: time.Unix(second, 0), CPUSeconds: cpu}
	}
	text := usageTable(
		warren.UsageReport{Items: []warren.SandboxUsage{at(1, "idle", 5), at(1, "restarted", 9), at(1, "busy", 1)}},
		warren.UsageReport{Items: []warren.SandboxUsage{at(3, "idle", 5), at(3, "new", 1), at(3, "restarted", 1), at(3, "busy", 4)}})
	var rows []string
	for line := range strings.Lines(text) {
		rows = append(rows, strings.Join(strings.Fields(line)[:2], " "))
	}
	testenv.Equal(t, "rows", rows, []string{"NAME CPU", "busy 150%", "idle 0%", "new -", "restarted -"})
	testenv.Equal(t, "a small screen", frame("abcdef\né\nc", 4, 2), home+"abc"+clearLine+"\né"+clearLine+clearRest)
}

func TestTheLogTakesAFormatAndALevel(t *testing.T) {
	var text strings.Builder
	log, err := logFlags{"json", "warn"}.open(&text)
	testenv.Must(t, err)
	log.Info("left out")
	log.Warn("kept")
	var line struct{ Level, Msg string }
	testenv.Must(t, json.Unmarshal([]byte(text.String()), &line))
	testenv.Equal(t, "the one line", line.Level+" "+line.Msg, "WARN kept")
	for f, says := range map[logFlags]string{{"xml", "info"}: "text or json", {"text", "loud"}: "debug, info, warn or error"} {
		_, err := f.open(&text)
		testenv.Fails(t, err, nil, says)
	}
}
