package catalog

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
)

// errStale says that a record changed after it was read.
var errStale = errors.New("the record changed meanwhile")

// record is what a table holds.
type record[T any] interface {
	id() string
	// revision is the log index of the last change, or zero before the first.
	revision() uint64
	// indexKeys lists what the record can be looked up by.
	indexKeys() []indexKey
	// clone returns a copy that shares no memory.
	clone() T
}

// indexKey is a field's value, within one user's records if user is set.
type indexKey struct{ field, user, value string }

// table holds the records of one kind, and their index. The state's lock guards
// it. A stored record is replaced, and never changed in place.
type table[T record[T]] struct {
	kind  string
	rows  map[string]T
	index map[indexKey]map[string]struct{}
	// changes collects what the command that is being applied does.
	changes *[]Change
	// count, if it is set, hears of each record that comes, with 1, or goes, with -1.
	count func(T, int64)
}

func newTable[T record[T]](kind string, size int) *table[T] {
	return &table[T]{kind: kind, rows: make(map[string]T, size), index: make(map[indexKey]map[string]struct{}, 2*size)}
}

func (t *table[T]) put(row T) {
	before := t.drop(row.id())
	if t.changes != nil {
		t.note(Change{Before: before, After: row})
	}
	t.rows[row.id()] = row
	if t.count != nil {
		t.count(row, 1)
	}
	for _, key := range row.indexKeys() {
		if t.index[key] == nil {
			t.index[key] = map[string]struct{}{}
		}
		t.index[key][row.id()] = struct{}{}
	}
}

func (t *table[T]) remove(id string) {
	if row := t.drop(id); row != nil {
		t.note(Change{Before: row})
	}
}

func (t *table[T]) note(change Change) {
	if t.changes != nil {
		*t.changes = append(*t.changes, change)
	}
}

// drop returns the record that it took out, or nil.
func (t *table[T]) drop(id string) any {
	row, ok := t.rows[id]
	if !ok {
		return nil
	}
	delete(t.rows, id)
	if t.count != nil {
		t.count(row, -1)
	}
	for _, key := range row.indexKeys() {
		delete(t.index[key], id)
		if len(t.index[key]) == 0 {
			delete(t.index, key)
		}
	}
	return row
}

func (t *table[T]) missing(ref string) error {
	return warren.Errorf(warren.ErrNotFound, "%s %q not found", t.kind, ref)
}

func (t *table[T]) get(id string) (T, error) {
	row, ok := t.rows[id]
	if !ok {
		return row, t.missing(id)
	}
	return row.clone(), nil
}

// all and find return copies in the order of their ids.
func (t *table[T]) all() []T { return t.copies(slices.Sorted(maps.Keys(t.rows))) }

func (t *table[T]) find(key indexKey) []T { return t.copies(slices.Sorted(maps.Keys(t.index[key]))) }

func (t *table[T]) copies(ids []string) []T {
	rows := make([]T, len(ids))
	for i, id := range ids {
		rows[i] = t.rows[id].clone()
	}
	return rows
}

// stored returns the records themselves, in the order of their ids, so that one state has one Raft snapshot.
func (t *table[T]) stored() []T {
	rows := make([]T, 0, len(t.rows))
	for _, id := range slices.Sorted(maps.Keys(t.rows)) {
		rows = append(rows, t.rows[id])
	}
	return rows
}

// since lists how the table differs from an earlier one.
func (t *table[T]) since(earlier *table[T]) (changes []Change) {
	for id, old := range earlier.rows {
		if row, ok := t.rows[id]; !ok {
			changes = append(changes, Change{Before: old})
		} else if row.revision() != old.revision() {
			changes = append(changes, Change{Before: old, After: row})
		}
	}
	for id, row := range t.rows {
		if _, ok := earlier.rows[id]; !ok {
			changes = append(changes, Change{After: row})
		}
	}
	return changes
}

// one returns the holder of a unique key.
func (t *table[T]) one(key indexKey) (row T, err error) {
	for id := range t.index[key] {
		return t.get(id)
	}
	return row, t.missing(key.value)
}

// taken reports whether a record other than id has key.
func (t *table[T]) taken(key indexKey, id string) bool {
	_, own := t.index[key][id]
	return len(t.index[key]) > 1 || len(t.index[key]) == 1 && !own
}

// admit is the compare of compare-and-set: row must be new, or an edit of the stored revision.
func (t *table[T]) admit(row T) error {
	old, exists := t.rows[row.id()]
	switch {
	case row.id() == "":
		return warren.Invalidf("id", "a %s needs an id", t.kind)
	case row.revision() == 0 && exists:
		return warren.Errorf(warren.ErrConflict, "%s %s already exists", t.kind, row.id())
	case row.revision() != 0 && !exists:
		return t.missing(row.id())
	case exists && old.revision() != row.revision():
		return errStale
	}
	return nil
}

// create commits a command that adds a record.
func (c *Catalog) create(ctx context.Context, cmd command) error {
	if err := c.Room(); err != nil {
		return err
	}
	return c.propose(ctx, cmd)
}

// update edits a record by compare-and-set until no other change comes between.
// put stamps the edited record and wraps it in its command.
func update[T record[T]](
	ctx context.Context, c *Catalog, read func(string) (T, error), id string, edit func(*T) error, put func(*T) command,
) (T, error) {
	var none T
	for {
		old, err := read(id)
		if err != nil {
			return none, err
		}
		row := old.clone()
		if err := edit(&row); err != nil {
			return none, err
		}
		if row.id() != id || row.revision() != old.revision() {
			return none, errors.New("an update may not change a record's id or revision")
		}
		if sameJSON(old, row) {
			return row, nil
		}
		err = c.propose(ctx, put(&row))
		if err == nil {
			return row, nil
		}
		if !errors.Is(err, errStale) {
			return none, err
		}
	}
}

// sameJSON reports whether two records would be stored alike.
func sameJSON(a, b any) bool {
	first, firstErr := json.Marshal(a)
	second, secondErr := json.Marshal(b)
	return firstErr == nil && secondErr == nil && bytes.Equal(first, second)
}

// stampNew fills in the times of a new record, where the caller left them out.
func stampNew(times ...*time.Time) {
	now := time.Now().UTC()
	for _, t := range times {
		if t.IsZero() {
			*t = now
		}
	}
}
