package reply

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/warren-sandbox/warren"
)

const (
	maxBody     = 1 << 20
	bodyTimeout = 30 * time.Second
)

// Decode reads a JSON object into v. One over 1 MiB is a [warren.ErrTooLarge]. An unknown
// or mistyped field is a [warren.ErrInvalid] that names it, and an empty body counts as {}.
func Decode(w http.ResponseWriter, r *http.Request, v any) error { return DecodeUpTo(w, r, maxBody, v) }

// DecodeUpTo is [Decode] with another limit.
func DecodeUpTo(w http.ResponseWriter, r *http.Request, limit int64, v any) error {
	if r.ContentLength > limit {
		return errTooLarge(limit)
	}
	rc := http.NewResponseController(w)
	_ = rc.SetReadDeadline(time.Now().Add(bodyTimeout))
	body, err := io.ReadAll(io.LimitReader(r.Body, limit+1))
	if err != nil {
		return warren.Invalidf("", "read the request body: %w", err)
	}
	if int64(len(body)) > limit {
		return errTooLarge(limit)
	}
	_ = rc.SetReadDeadline(time.Time{})
	body = bytes.TrimSpace(body)
	if len(body) == 0 {
		return nil
	}
	return Unmarshal(body, v)
}

func errTooLarge(limit int64) error {
	return warren.Errorf(warren.ErrTooLarge,
		"the request body is over %d MiB; send less, or upload large data to a sandbox as a file", limit>>20)
}

// Unmarshal is [Decode] for JSON that has been read.
func Unmarshal(body []byte, v any) error {
	dec := json.NewDecoder(bytes.NewReader(body))
	dec.DisallowUnknownFields()
	if err := dec.Decode(v); err != nil {
		return explain(err)
	}
	if dec.InputOffset() != int64(len(body)) {
		return warren.Invalidf("", "the request body has more text after its JSON object")
	}
	return nil
}

// explain rewords a decoding error without Go's type names.
func explain(err error) error {
	if _, ok := errors.AsType[*warren.Error](err); ok {
		return err
	}
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if e.Field == "" {
			return warren.Invalidf("", "the request body must be a JSON object, not %s", e.Value)
		}
		// The path also holds the Go names of embedded structs, which start with a capital.
		path := slices.DeleteFunc(strings.Split(e.Field, "."), func(s string) bool { return strings.IndexFunc(s, unicode.IsUpper) == 0 })
		field := strings.Join(path, ".")
		return warren.Invalidf(field, "%s needs %s, but got %.40s", field, kindOf(e.Type), e.Value)
	}
	// The json package has no type for this error.
	if quoted, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		field, _ := strconv.Unquote(quoted)
		return warren.Invalidf(field, "unknown field %.80q; check its spelling, or leave it out", field)
	}
	return warren.Invalidf("", "the request body is not valid JSON: %w", err)
}

func kindOf(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Bool:
		return "true or false"
	case reflect.String:
		return "a string"
	case reflect.Slice, reflect.Array:
		return "a list"
	case reflect.Map, reflect.Struct:
		return "an object"
	case reflect.Float32, reflect.Float64:
		return "a number"
	default:
		return "a whole number in range"
	}
}

// queryError marks a field as a query parameter.
type queryError struct{ error }

func (e queryError) Unwrap() error { return e.error }

// InQuery marks the field that err blames as a query parameter. Nil stays nil.
func InQuery(err error) error {
	if err == nil {
		return nil
	}
	return queryError{err}
}

// Query returns the query parameters, and refuses any that allowed doesn't name.
// Only a parameter that allowed lists as "name..." may be repeated.
func Query(r *http.Request, allowed ...string) (url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, InQuery(warren.Invalidf("", "the query string is malformed: %w", err))
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		switch {
		case slices.Contains(allowed, name+"..."):
		case !slices.Contains(allowed, name) || strings.HasSuffix(name, "..."):
			takes := "none"
			if len(allowed) > 0 {
				takes = strings.ReplaceAll(strings.Join(allowed, ", "), "...", "")
			}
			return nil, InQuery(warren.Invalidf(name, "unknown query parameter %.80q; this route takes %s", name, takes))
		case len(query[name]) > 1:
			return nil, InQuery(warren.Invalidf(name, "give the query parameter %s only once", name))
		}
	}
	return query, nil
}
