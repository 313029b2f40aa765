package sandbox

import (
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

func TestEachArrowOfTheStateDiagramIsInTheTable(t *testing.T) {
	named := map[string]State{
		"Starting": StateStarting, "Running": StateRunning, "Stalled": StateStalled, "Pausing": StatePausing,
		"Unpausing": StateUnpausing, "Paused": StatePaused, "Stopped": StateStopped, "Failed": StateFailed,
		"ResumeFailed": StateResumeFailed, "Deleting": StateDeleting,
	}
	page, err := os.ReadFile("../docs/concepts.md")
	if err != nil {
		t.Fatal(err)
	}
	reached := map[State]bool{}
	for _, arrow := range regexp.MustCompile(`(\w+) --> (\w+): (.*)`).FindAllStringSubmatch(string(page), -1) {
		from, to := named[arrow[1]], named[arrow[2]]
		reached[to] = true
		for event := range strings.SplitSeq(arrow[3], ", ") {
			allows := func(r row) bool {
				return reflect.TypeOf(r.event).Name() == event && slices.Contains(r.from, from) && slices.Contains(r.to, to)
			}
			if !slices.ContainsFunc(table, allows) {
				t.Errorf("the table has no move from %s to %s by %s", arrow[1], arrow[2], event)
			}
		}
	}
	for _, state := range all {
		if !reached[state] {
			t.Errorf("no arrow leads to %v", state)
		}
	}
}
