package e2b

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warren-sandbox/warren"
)

const maxPage = 100

// position is an item's place in a list.
type position struct {
	at time.Time
	id string
}

func (p position) compare(q position) int { return cmp.Or(p.at.Compare(q.at), cmp.Compare(p.id, q.id)) }

func (p position) token() string {
	return base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, "%d %s", p.at.UnixNano(), p.id))
}

func parseToken(token string) (position, error) {
	text, err := base64.RawURLEncoding.DecodeString(token)
	digits, id, _ := strings.Cut(string(text), " ")
	nanoseconds, numberErr := strconv.ParseInt(digits, 10, 64)
	if err != nil || numberErr != nil {
		return position{}, warren.Invalidf("nextToken", "nextToken is not one that a list has given")
	}
	return position{time.Unix(0, nanoseconds), id}, nil
}

// page writes the part of a list that a query asks for, the newest first unless its order is asc.
func page[T, V any](w http.ResponseWriter, query url.Values, items []T, positionOf func(T) position, show func(T) V) error {
	limit, err := number(query, "limit", 1, math.MaxInt32, maxPage)
	if err != nil {
		return err
	}
	direction, known := map[string]int{"": -1, "desc": -1, "asc": 1}[query.Get("order")]
	if !known {
		return warren.Invalidf("order", "order must be asc or desc")
	}
	if token := query.Get("nextToken"); token != "" {
		last, err := parseToken(token)
		if err != nil {
			return err
		}
		items = slices.DeleteFunc(items, func(item T) bool { return direction*positionOf(item).compare(last) <= 0 })
	}
	slices.SortFunc(items, func(a, b T) int { return direction * positionOf(a).compare(positionOf(b)) })
	if size := int(min(limit, maxPage)); len(items) > size {
		items = items[:size]
		w.Header().Set("X-Next-Token", positionOf(items[size-1]).token())
	}
	shown := make([]V, len(items))
	for i, item := range items {
		shown[i] = show(item)
	}
	return answer(w, http.StatusOK, shown, nil)
}

// number reads a query parameter, which is usual if it is left out.
func number(query url.Values, name string, least, most, usual int64) (int64, error) {
	if !query.Has(name) {
		return usual, nil
	}
	n, err := strconv.ParseInt(query.Get(name), 10, 64)
	if err != nil || n < least || n > most {
		return 0, warren.Invalidf(name, "%s must be a whole number from %d to %d", name, least, most)
	}
	return n, nil
}

// listIn reads a parameter that has commas between its values, or is repeated.
func listIn(query url.Values, name string) []string {
	return strings.FieldsFunc(strings.Join(query[name], ","), func(r rune) bool { return r == ',' })
}
