package egress

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"

	"github.com/warren-sandbox/warren/proxy/egress/mask"
)

const (
	// minMargin is the least that is added to each end of a range. It allows for a secret that a callback is yet to give.
	minMargin = 32 << 10
	// maxRanges bounds the requests that one of a guest's turns into. With more it gets the whole file.
	maxRanges = 64
)

var (
	errUncutRange = errors.New(
		"it answered with a range in which secrets can't be masked; use a GET with no body, and a Range like bytes=0-99")
	errNarrowRange     = errors.New("it answered with too little around the range for secrets to be masked; ask without Range")
	errCompressedRange = errors.New("the file is compressed and holds a secret, which can't be masked in a range; ask without Range")
	errFileChanged     = errors.New("the file changed while its ranges were being read")
)

// unsatisfiable says that a range lies past the end of a file of this size.
type unsatisfiable int64

func (unsatisfiable) Error() string { return "the range is past the end of the file" }

// ranged is an exchange for some ranges of a file. A secret could be put together from
// those, so each is asked for with a margin, masked, and cut back.
type ranged struct {
	*exchange
	policy *Policy
	// original has no credentials yet.
	original *http.Request
	margin   int64
}

// piece is a range that has been masked and cut back.
type piece struct {
	extent
	io.ReadCloser
}

func (x *exchange) rangeIsSigned() bool { return slices.Contains(x.injection.GuestSigned, "Range") }

func (x *exchange) sendRanges(out *http.Request, p *Policy, wanted []byteRange) (*http.Response, error) {
	known := x.masking.remember(p.Credentials.Secrets(x.target))
	q := &ranged{exchange: x, policy: p, original: out, margin: int64(max(known.Reach(), minMargin))}
	asked := wanted[0].widen(q.margin).String()
	if len(wanted) > maxRanges {
		asked = ""
	}
	first, err := q.request(asked)
	if err != nil {
		return nil, err
	}
	if x.w.secrets.Empty() || x.rangeIsSigned() {
		for _, name := range rangeHeaders {
			first.Header[name] = out.Header[name]
		}
		return x.sendAsAsked(first, p)
	}
	resp, err := x.transportFor(x.r).RoundTrip(first)
	if err != nil {
		return nil, err
	}
	return q.answerWith(resp, wanted)
}

// request returns the guest's, prepared, with another Range or with none.
func (q *ranged) request(ranges string) (*http.Request, error) {
	out := q.original.Clone(q.original.Context())
	for _, name := range rangeHeaders {
		if out.Header[name] != nil && ranges != "" {
			out.Header.Set(name, ranges)
		} else {
			out.Header.Del(name)
		}
	}
	// A callback may sign the range, so this comes last.
	return q.prepare(out, q.policy)
}

func (q *ranged) ask(ranges string) (*http.Response, error) {
	out, err := q.request(ranges)
	if err != nil {
		return nil, err
	}
	return q.transportFor(q.r).RoundTrip(out)
}

// answerWith answers the guest, given the server's answer for the first of the ranges.
func (q *ranged) answerWith(resp *http.Response, wanted []byteRange) (*http.Response, error) {
	several := len(wanted) > 1
	for {
		var first piece
		var err error
		switch {
		case isPiece(resp) || resp.StatusCode == http.StatusPartialContent:
			first, err = q.cut(resp, wanted[0])
		case resp.StatusCode == http.StatusRequestedRangeNotSatisfiable && len(wanted) > 1:
			_ = resp.Body.Close()
			err = unsatisfiable(-1)
		default:
			return q.maskAnswer(resp)
		}
		wanted = wanted[1:]
		size, past := errors.AsType[unsatisfiable](err)
		switch {
		case err == nil && several:
			return q.inParts(resp, first, wanted), nil
		case err == nil:
			return q.inOnePart(resp, first), nil
		case !past:
			return nil, err
		case len(wanted) == 0:
			header := http.Header{"Content-Range": {fmt.Sprintf("bytes */%d", size)}}
			return &http.Response{StatusCode: http.StatusRequestedRangeNotSatisfiable, Header: header, Body: http.NoBody}, nil
		}
		resp, err = q.ask(wanted[0].widen(q.margin).String())
		if err != nil {
			return nil, err
		}
	}
}

// partial returns an answer with the head of the server's, less what describes its body.
func (q *ranged) partial(resp *http.Response, body io.ReadCloser) *http.Response {
	answer := &http.Response{StatusCode: http.StatusPartialContent, Header: resp.Header.Clone(), Body: body}
	q.w.secrets.Header(answer.Header)
	answer.Header.Del("Content-Range")
	forgetLength(answer)
	forgetChecksums(answer.Header)
	return answer
}

func (q *ranged) inOnePart(resp *http.Response, only piece) *http.Response {
	answer := q.partial(resp, only)
	answer.ContentLength = only.length()
	answer.Header.Set("Content-Length", strconv.FormatInt(only.length(), 10))
	answer.Header.Set("Content-Range", only.String())
	return answer
}

// cut returns the wanted range out of the answer for a wider one. On error it closes that.
func (q *ranged) cut(resp *http.Response, wanted byteRange) (_ piece, err error) {
	defer func() {
		if err != nil {
			_ = resp.Body.Close()
		}
	}()
	got, ok := parseExtent(resp.Header)
	if !ok {
		return piece{}, errNarrowRange
	}
	kept, err := q.safePart(got, wanted)
	if err != nil {
		return piece{}, err
	}
	masked, from, err := q.maskPiece(resp, got, kept.last)
	if err != nil {
		return piece{}, err
	}
	_, err = io.CopyN(io.Discard, masked, kept.first-from)
	if err != nil {
		_ = masked.Close()
		return piece{}, cutShort(err)
	}
	return piece{kept, &cutBody{masked: masked, left: kept.length(), margin: q.margin}}, nil
}

// safePart returns as much of the wanted range as has its margins in what the server gave.
func (q *ranged) safePart(got extent, wanted byteRange) (extent, error) {
	size := got.size
	if size < 0 {
		size = toEnd
		// A short answer needn't reach the file's end, so only a suffix says where that is.
		if wanted.suffix > 0 {
			size = got.last + 1
		}
	}
	kept := extent{size: got.size}
	kept.first, kept.last = wanted.within(size)
	if kept.first > kept.last {
		return extent{}, unsatisfiable(size)
	}
	if got.last < size-1 {
		// Some servers give only so much at once.
		kept.last = min(kept.last, got.last-q.margin)
	}
	if got.first > max(kept.first-q.margin, 0) || kept.first > kept.last {
		return extent{}, errNarrowRange
	}
	return kept, nil
}

// maskPiece returns bytes of a file that are masked at least up to last, and the offset at which they begin.
func (q *ranged) maskPiece(resp *http.Response, got extent, last int64) (_ io.ReadCloser, from int64, err error) {
	codings := mask.Codings(resp.Header["Content-Encoding"])
	if len(codings) > 1 {
		return nil, 0, errUncutRange
	}
	file := remoteFile{size: got.size, version: validator(resp.Header)}
	if len(codings) == 1 && mask.Decodes(codings[0]) {
		file.coding = codings[0]
	}
	if got.length() == got.size {
		whole, err := q.maskWhole(resp, file.coding)
		return whole, 0, err
	}

	compressed, err := q.isCompressed(resp, got, file)
	if err != nil {
		return nil, 0, err
	}
	if compressed && (file.version == "" || file.size < 0) {
		// Nothing would show that a second answer is of the file that was checked.
		_ = resp.Body.Close()
		whole, err := q.askWhole(file)
		return whole, 0, err
	}
	if compressed {
		err = q.checkCompressed(file, last)
	}
	return readCloser{q.w.secrets.Stream(resp.Body), resp.Body}, got.first, err
}

func (q *ranged) askWhole(file remoteFile) (io.ReadCloser, error) {
	resp, err := q.ask(byteRange{last: toEnd}.String())
	if err != nil {
		return nil, err
	}
	if !beginsAt(resp, 0) {
		_ = resp.Body.Close()
		return nil, errFileChanged
	}
	return q.maskWhole(resp, file.coding)
}

// maskWhole masks a file from its start, and keeps its offsets.
func (q *ranged) maskWhole(resp *http.Response, coding string) (io.ReadCloser, error) {
	body := maskedBody{q.w.secrets.Body(resp.Body, coding, &q.decoding), resp.Body}
	rewritten, err := body.Settle()
	if rewritten {
		err = errCompressedRange
	}
	if err != nil {
		_ = body.Close()
		return nil, err
	}
	return body, nil
}

// beginsAt reports whether an answer is a file from an offset on.
func beginsAt(resp *http.Response, offset int64) bool {
	if !isPiece(resp) {
		return resp.StatusCode == http.StatusOK && offset == 0
	}
	got, ok := parseExtent(resp.Header)
	return ok && got.first == offset
}

func cutShort(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

// cutBody ends where the wanted range does.
type cutBody struct {
	masked       io.ReadCloser
	left, margin int64
}

func (c *cutBody) Read(p []byte) (int, error) {
	if c.left == 0 {
		// A connection serves again only if its answer was read to the end.
		_, _ = io.CopyN(io.Discard, c.masked, c.margin+1)
		return 0, io.EOF
	}
	n, err := c.masked.Read(p[:min(int64(len(p)), c.left)])
	c.left -= int64(n)
	if c.left == 0 {
		return n, nil
	}
	return n, cutShort(err)
}

func (c *cutBody) Close() error { return c.masked.Close() }
