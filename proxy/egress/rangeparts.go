package egress

import (
	"bytes"
	"errors"
	"io"
	"mime/multipart"
	"net/http"
	"net/textproto"
)

func (q *ranged) inParts(resp *http.Response, first piece, rest []byteRange) *http.Response {
	body := &parts{ranged: q, version: validator(resp.Header), rest: rest}
	body.form = multipart.NewWriter(&body.framing)
	answer := q.partial(resp, body)
	body.kind = answer.Header["Content-Type"]
	answer.Header.Set("Content-Type", "multipart/byteranges; boundary="+body.form.Boundary())
	body.begin(first)
	return answer
}

// parts is a body of several ranges. It asks for each when it comes to it.
type parts struct {
	*ranged
	version string
	// kind is the file's Content-Type.
	kind []string
	rest []byteRange

	form *multipart.Writer
	// framing has what form has written, which comes before current. That is nil after the last.
	framing bytes.Buffer
	current io.ReadCloser
}

func (p *parts) begin(next piece) {
	// A buffer takes every write.
	_, _ = p.form.CreatePart(textproto.MIMEHeader{"Content-Type": p.kind, "Content-Range": {next.String()}})
	p.current = next
}

func (p *parts) Read(dst []byte) (int, error) {
	if p.framing.Len() > 0 || p.current == nil {
		return p.framing.Read(dst)
	}
	n, err := p.current.Read(dst)
	if errors.Is(err, io.EOF) {
		err = p.advance()
	}
	return n, err
}

// advance begins the next range that the file has, or else ends the body.
func (p *parts) advance() error {
	_ = p.Close()
	p.current = nil
	for len(p.rest) > 0 {
		next, err := p.fetch(p.rest[0])
		p.rest = p.rest[1:]
		if err == nil {
			p.begin(next)
			return nil
		}
		if _, past := errors.AsType[unsatisfiable](err); !past {
			return err
		}
	}
	return p.form.Close()
}

func (p *parts) fetch(wanted byteRange) (piece, error) {
	resp, err := p.ask(wanted.widen(p.margin).String())
	if err != nil {
		return piece{}, err
	}
	if isPiece(resp) && validator(resp.Header) == p.version {
		return p.cut(resp, wanted)
	}
	_ = resp.Body.Close()
	if resp.StatusCode == http.StatusRequestedRangeNotSatisfiable {
		return piece{}, unsatisfiable(-1)
	}
	return piece{}, errFileChanged
}

func (p *parts) Close() error {
	if p.current == nil {
		return nil
	}
	return p.current.Close()
}
