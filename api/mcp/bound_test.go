package mcp

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestAClippedTextKeepsWholeCharactersAndSaysWhatIsMissing(t *testing.T) {
	testenv.Equal(t, "at the limit", clip("12345678", 8, "More."), "12345678")
	testenv.Equal(t, "over it", clip("123456789", 8, "More."), "12\n[1 bytes are left out here, from offset 2. More.]\n456789")
	testenv.Equal(t, "wide", clip(strings.Repeat("€", 10), 17, ""), "€\n[15 bytes are left out here, from offset 3.]\n€€€€")
	testenv.Equal(t, "binary", clip("a\x00b\xff", 8, ""), "a?b?")
}

func TestPagesHaveEveryLineOnce(t *testing.T) {
	var lines, got []string
	for i := range 3000 {
		lines = append(lines, fmt.Sprintf("%040d", i))
	}
	for offset, more := int64(0), true; more; {
		var text, note string
		if text, note, more = strings.Cut(textOf(page(lines, offset, "")), "["); more {
			_, err := fmt.Sscanf(note, "%d more lines. Call again with offset %d.]", new(int), &offset)
			testenv.Must(t, err)
		}
		if got = append(got, strings.Fields(text)...); len(text) > maxPage {
			t.Fatalf("a page has %d bytes", len(text))
		}
	}
	testenv.Equal(t, "lines", got, lines)
	testenv.Contains(t, textOf(page(lines, 3000, "")), "only 3000 lines")
}

func TestAStreamOfAnyLengthTakesBoundedMemory(t *testing.T) {
	var o output
	for i := range 1000 {
		_, _ = fmt.Fprintf(&o, "%010000d", i)
	}
	testenv.Equal(t, "sizes", []int{int(o.size), len(o.start), len(o.end)}, []int{1e7, maxSaved, maxStream})
	testenv.Equal(t, "end", string(o.end[maxStream-4:]), "0999")
}

func TestAScriptCannotFloodTheModel(t *testing.T) {
	long := strings.Repeat("x", 1<<20)
	calls := slices.Repeat([]warren.ToolCall{{Name: "fetch", Args: json.RawMessage(long), ApprovalID: "a1"}}, 32)
	for says, e := range map[string]warren.Evaluation{
		"return it in slices": {Status: warren.EvaluationDone, Result: json.RawMessage(long), Console: long},
		"failed (exception)":  {Status: warren.EvaluationFailed, Error: &warren.ScriptError{Kind: warren.KindException, Message: long, Stack: long}, Console: long},
		"[and 24 more]":       {Status: warren.EvaluationWaiting, Held: calls, Pending: calls, Running: calls, Console: long},
	} {
		r := showEvaluation(e)
		if text := textOf(r); len(text) > 2*maxStream+500 || !strings.Contains(text, says) || r.IsError != (e.Error != nil) {
			t.Errorf("%s: got %d bytes, %.100q", says, len(text), text)
		}
	}
}
