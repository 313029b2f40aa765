package audit

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/warren-sandbox/warren"
)

// Cursor is a place in the logs of all of a cluster's nodes. Ids follow the clock, so one
// number stands for most of them. A node that is ahead, or didn't answer, has its own.
type Cursor struct {
	Base  int64
	Nodes map[string]int64
}

// ParseCursor undoes [Cursor.String].
func ParseCursor(text string) (c Cursor, ok bool) {
	parts := strings.Split(text, "~")
	base, err := strconv.ParseInt(parts[0], 10, 64)
	c = Cursor{Base: base, Nodes: map[string]int64{}}
	for pair := range slices.Chunk(parts[1:], 2) {
		if err != nil || len(pair) != 2 {
			return c, false
		}
		c.Nodes[pair[0]], err = strconv.ParseInt(pair[1], 10, 64)
	}
	return c, err == nil
}

func (c Cursor) String() string {
	text := strconv.FormatInt(c.Base, 10)
	for _, node := range slices.Sorted(maps.Keys(c.Nodes)) {
		text += fmt.Sprintf("~%s~%d", node, c.Nodes[node])
	}
	return text
}

func (c Cursor) at(node string) int64 {
	if own, ok := c.Nodes[node]; ok {
		return own
	}
	return c.Base
}

// For returns a query for what follows the cursor on one node. A nil cursor asks for the newest events.
func (c *Cursor) For(node string, q Query) Query {
	if c != nil {
		q.After = new(c.at(node))
	}
	return q
}

// Page is what [Log.Read] gave on one node.
type Page struct {
	Events []warren.Event `json:"events"`
	Next   int64          `json:"next"`
}

// Merge returns up to limit events from the nodes' pages, and the cursor that goes on with
// none missed or repeated. A node that didn't answer has a nil page, and keeps its place.
func Merge(pages map[string]*Page, from *Cursor, limit int) (events []warren.Event, next Cursor) {
	// A node's place is never behind what it was, nor past what it has promised to be final.
	next = Cursor{Base: math.MaxInt64, Nodes: map[string]int64{}}
	for _, p := range pages {
		if p != nil {
			events, next.Base = append(events, p.Events...), min(next.Base, p.Next)
		}
	}
	slices.SortFunc(events, func(a, b warren.Event) int { return cmp.Or(cmp.Compare(a.ID, b.ID), cmp.Compare(a.Node, b.Node)) })
	least := map[string]int64{}
	for _, e := range events[:min(len(events), limit)] {
		least[e.Node] = e.ID
	}
	if from == nil {
		for _, e := range events {
			least[e.Node] = e.ID
		}
		events = events[max(len(events)-limit, 0):]
	} else if len(events) > limit {
		next.Base, events = min(next.Base, events[limit].ID-1), events[:limit]
	}
	for node, p := range pages {
		place := max(next.Base, least[node])
		if from != nil && (p == nil || from.at(node) > place) {
			place = from.at(node)
		}
		if place != next.Base {
			next.Nodes[node] = place
		}
	}
	return events, next
}
