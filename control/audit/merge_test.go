package audit

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestACursorGivesEachEventOfEachNodeOnce(t *testing.T) {
	dice := rand.New(rand.NewPCG(5, 6))
	for range 200 {
		// Each node has a clock of its own, which gives its events their ids.
		clocks, logs := map[string]int64{"a": 1, "b": 30, "c": 5}, map[string][]warren.Event{}
		cursor, written, read := Cursor{}, 0, map[string][]warren.Event{}
		for round := 0; round < 40 || written > 0; round++ {
			pages, limit := map[string]*Page{}, 1+dice.IntN(4)
			for _, node := range []string{"a", "b", "c"} {
				if clocks[node] += dice.Int64N(3); round < 40 && dice.IntN(2) == 0 {
					clocks[node]++
					logs[node], written = append(logs[node], warren.Event{ID: clocks[node], Node: node}), written+1
				}
				after := *cursor.For(node, Query{}).After
				page := &Page{Next: max(clocks[node], after), Events: slices.DeleteFunc(slices.Clone(logs[node]), func(e warren.Event) bool { return e.ID <= after })}
				if len(page.Events) >= limit {
					page.Events, page.Next = page.Events[:limit], page.Events[limit-1].ID
				}
				if pages[node] = page; node != "a" && dice.IntN(4) == 0 {
					pages[node] = nil
				}
			}
			events, next := Merge(pages, &cursor, limit)
			var ok bool
			if cursor, ok = ParseCursor(next.String()); !ok || len(events) > limit || round > 1000 {
				t.Fatalf("round %d gives %d events and the cursor %s, with %d unread", round, len(events), next, written)
			}
			for _, e := range events {
				read[e.Node], written = append(read[e.Node], e), written-1
			}
		}
		testenv.Equal(t, "events", read, logs)
	}
}
