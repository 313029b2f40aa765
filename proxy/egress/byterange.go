package egress

import (
	"fmt"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	// toEnd is the last byte of a range that is open.
	toEnd = math.MaxInt64
	// azureRange takes the place of Range for Azure's storage.
	azureRange = "X-Ms-Range"
)

// rangeHeaders are those by which some server lets a client choose bytes.
var rangeHeaders = []string{"Range", azureRange, "Request-Range"}

// byteRange is one range of a Range header: the bytes from first to last, or else the last suffix bytes.
type byteRange struct{ first, last, suffix int64 }

func (r byteRange) String() string {
	switch {
	case r.suffix > 0:
		return fmt.Sprintf("bytes=-%d", r.suffix)
	case r.last == toEnd:
		return fmt.Sprintf("bytes=%d-", r.first)
	}
	return fmt.Sprintf("bytes=%d-%d", r.first, r.last)
}

// widen adds a margin to each end.
func (r byteRange) widen(margin int64) byteRange {
	if r.suffix > 0 {
		return byteRange{suffix: min(r.suffix, toEnd-margin) + margin}
	}
	return byteRange{first: max(r.first-margin, 0), last: min(r.last, toEnd-margin) + margin}
}

// within returns the bytes that a range stands for in a file of some size. It has none if first is past last.
func (r byteRange) within(size int64) (first, last int64) {
	if r.suffix > 0 {
		return max(size-r.suffix, 0), size - 1
	}
	return r.first, min(r.last, size-1)
}

// wantedRanges returns the ranges of a request that can safely be sent again for other ones. Any other has none.
func wantedRanges(r *http.Request) []byteRange {
	if r.Method != http.MethodGet || r.ContentLength != 0 || r.Header.Get("Upgrade") != "" {
		return nil
	}
	values := r.Header[azureRange]
	if values == nil {
		values = r.Header["Range"]
	}
	if len(values) != 1 {
		return nil
	}
	return parseRanges(values[0])
}

func parseRanges(value string) (ranges []byteRange) {
	unit, list, _ := strings.Cut(value, "=")
	if !strings.EqualFold(unit, "bytes") {
		return nil
	}
	for text := range strings.SplitSeq(list, ",") {
		r, ok := parseRange(strings.TrimSpace(text))
		if !ok {
			return nil
		}
		ranges = append(ranges, r)
	}
	return ranges
}

func parseRange(text string) (_ byteRange, ok bool) {
	before, after, dashed := strings.Cut(text, "-")
	first, firstErr := strconv.ParseUint(before, 10, 63)
	last, lastErr := strconv.ParseUint(after, 10, 63)
	switch {
	case !dashed:
		return byteRange{}, false
	case before == "":
		return byteRange{suffix: int64(last)}, lastErr == nil && last > 0
	case after == "":
		return byteRange{first: int64(first), last: toEnd}, firstErr == nil
	}
	return byteRange{first: int64(first), last: int64(last)}, firstErr == nil && lastErr == nil && first <= last
}

// extent is what a Content-Range header says. size is negative if the server doesn't know it.
type extent struct{ first, last, size int64 }

var contentRange = regexp.MustCompile(`(?i)^bytes[ =](\d{1,18})-(\d{1,18})/(\d{1,18}|\*)$`)

func parseExtent(h http.Header) (e extent, ok bool) {
	match := contentRange.FindStringSubmatch(h.Get("Content-Range"))
	if match == nil {
		return e, false
	}
	// The pattern lets no number overflow.
	e.first, _ = strconv.ParseInt(match[1], 10, 64)
	e.last, _ = strconv.ParseInt(match[2], 10, 64)
	e.size = -1
	if match[3] != "*" {
		e.size, _ = strconv.ParseInt(match[3], 10, 64)
	}
	return e, e.first <= e.last && (e.size < 0 || e.last < e.size)
}

func (e extent) String() string {
	if e.size < 0 {
		return fmt.Sprintf("bytes %d-%d/*", e.first, e.last)
	}
	return fmt.Sprintf("bytes %d-%d/%d", e.first, e.last, e.size)
}

func (e extent) length() int64 { return e.last - e.first + 1 }

// isPiece reports whether an answer is some bytes of a file. Ranges in other units, such as items, are not.
func isPiece(resp *http.Response) bool {
	if resp.StatusCode/100 != 2 {
		return false
	}
	given := strings.ToLower(resp.Header.Get("Content-Range"))
	return strings.HasPrefix(given, "bytes") || given == "" && resp.StatusCode == http.StatusPartialContent
}

// isChosenPiece reports whether an answer is some bytes of a file, which a request's header chose.
func isChosenPiece(req *http.Request, resp *http.Response) bool {
	asked := slices.ContainsFunc(rangeHeaders, func(name string) bool { return req.Header[name] != nil })
	return asked && req.Method != http.MethodHead && isPiece(resp)
}

// validator returns what tells this version of a file from others, or nothing.
func validator(h http.Header) string {
	if tag := h.Get("Etag"); tag != "" && !strings.HasPrefix(tag, "W/") {
		return tag
	}
	return h.Get("Last-Modified")
}
