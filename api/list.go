package api

import (
	"cmp"
	"encoding/base64"
	"maps"
	"math"
	"net/http"
	"net/url"
	"slices"
	"sort"
	"strconv"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/api/internal/reply"
)

// listing says how one kind of thing is filtered, sorted and paged.
type listing[T any] struct {
	// key is where older clients look for the items.
	key string
	// pageSize is the default. Zero means everything.
	pageSize int
	// statuses is nil for a kind that has none, nor labels or other users' items.
	statuses []string
	facts    func(T) facts
	// extra names the parameters that its caller reads.
	extra []string
	// columns holds what else it sorts by, besides name, status and created_at.
	columns map[string]func(T) string
}

// facts are what all kinds are filtered and sorted by.
type facts struct {
	id, name, status, createdBy string
	createdAt                   time.Time
	labels                      map[string]string
}

const maxPageSize = 500

// sortableTime and sortableInt give text that sorts as the value does.
func sortableTime(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000000000") }
func sortableInt(n int) string        { return strconv.FormatUint(1<<63+uint64(n), 16) }

// serve answers a list request. fetch gets whether it asks for all users' items.
func (l listing[T]) serve(w http.ResponseWriter, r *http.Request, user string, fetch func(allUsers bool) ([]T, error)) error {
	allowed := []string{"name_contains", "sort_by", "sort_order", "sort_direction", "page_size", "cursor", "limit", "offset"}
	if l.statuses != nil {
		allowed = append(allowed, "status", "label...", "created_by", "all", "tag_value_id...")
	}
	q, err := reply.Query(r, append(allowed, l.extra...)...)
	if err != nil {
		return err
	}
	if q.Has("tag_value_id") {
		return reply.InQuery(refuse("tag_value_id"))
	}
	all, err := boolean(q, "all")
	if err != nil {
		return err
	}
	if err := oneOf(q, "status", l.statuses...); err != nil {
		return err
	}
	if err := oneOf(q, "created_by", "me"); err != nil {
		return err
	}
	items, err := fetch(all)
	if err != nil {
		return err
	}
	page, err := l.page(slices.DeleteFunc(items, func(item T) bool { return !l.facts(item).match(q, user) }), q)
	return answer(w, http.StatusOK, page, err)
}

func (f facts) match(q url.Values, user string) bool {
	for _, label := range q["label"] {
		key, want, exact := strings.Cut(label, "=")
		if value, ok := f.labels[key]; !ok || exact && value != want {
			return false
		}
	}
	return strings.Contains(strings.ToLower(f.name), strings.ToLower(q.Get("name_contains"))) &&
		(q.Get("status") == "" || q.Get("status") == f.status) &&
		(q.Get("created_by") == "" || f.createdBy == user)
}

// page sorts the items and cuts a page out. A cursor holds the place of the last
// item seen, so a client that deletes as it goes misses nothing.
func (l listing[T]) page(items []T, q url.Values) (map[string]any, error) {
	columns := map[string]func(T) string{
		"name":       func(item T) string { return l.facts(item).name },
		"status":     func(item T) string { return l.facts(item).status },
		"created_at": func(item T) string { return sortableTime(l.facts(item).createdAt) },
	}
	maps.Copy(columns, l.columns)
	limit, limitErr := number(q, "limit", 1, maxPageSize, int64(cmp.Or(l.pageSize, math.MaxInt32)))
	size, sizeErr := number(q, "page_size", 1, maxPageSize, limit)
	offset, offsetErr := number(q, "offset", 0, math.MaxInt32, 0)
	byErr := oneOf(q, "sort_by", slices.Sorted(maps.Keys(columns))...)
	orderErr := oneOf(q, "sort_order", "asc", "desc")
	directionErr := oneOf(q, "sort_direction", "asc", "desc")
	if err := cmp.Or(limitErr, sizeErr, offsetErr, byErr, orderErr, directionErr); err != nil {
		return nil, err
	}
	by, order := cmp.Or(q.Get("sort_by"), "created_at"), cmp.Or(q.Get("sort_order"), q.Get("sort_direction"), "desc")
	sorting, direction := by+" "+order+" ", 1
	if order == "desc" {
		direction = -1
	}
	place := func(item T) string { return sorting + columns[by](item) + " " + l.facts(item).id }
	slices.SortFunc(items, func(a, b T) int { return direction * strings.Compare(place(a), place(b)) })

	start := min(int(offset), len(items))
	if q.Get("cursor") != "" {
		last, err := base64.RawURLEncoding.DecodeString(q.Get("cursor"))
		if err != nil || !strings.HasPrefix(string(last), sorting) {
			return nil, reply.InQuery(warren.Invalidf("cursor", "cursor must be the next_cursor of a list with the same sorting"))
		}
		start = sort.Search(len(items), func(i int) bool { return direction*strings.Compare(place(items[i]), string(last)) > 0 })
	}
	end := min(start+int(size), len(items))
	shown := append([]T{}, items[start:end]...)
	page := map[string]any{"items": shown, "next_cursor": nil, "offset": 0}
	if l.key != "" {
		page[l.key] = shown
	}
	if end < len(items) {
		page["next_cursor"], page["offset"] = base64.RawURLEncoding.EncodeToString([]byte(place(items[end-1]))), end
	}
	return page, nil
}

func oneOf(q url.Values, name string, allowed ...string) error {
	if value := q.Get(name); value != "" && !slices.Contains(allowed, value) {
		return reply.InQuery(warren.Invalidf(name, "%s must be one of %s, not %.40q", name, strings.Join(allowed, ", "), value))
	}
	return nil
}

func boolean(q url.Values, name string) (bool, error) {
	return q.Get(name) == "true", oneOf(q, name, "true", "false")
}

func number(q url.Values, name string, least, most, absent int64) (int64, error) {
	if q.Get(name) == "" {
		return absent, nil
	}
	n, err := strconv.ParseInt(q.Get(name), 10, 64)
	if err != nil || n < least || n > most {
		return 0, reply.InQuery(warren.Invalidf(name, "%s must be a whole number from %d to %d, not %.40q", name, least, most, q.Get(name)))
	}
	return n, nil
}
