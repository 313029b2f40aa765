package mask

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"
)

const (
	// maxUncleared bounds the compressed bytes that are held while it is unknown what they stand for.
	maxUncleared = 1 << 20
	// After gzipLag more bytes, all that a byte of gzip stands for has come out of the
	// decoder. otherLag is the same for any coding: a block of zstd has up to 128 KiB.
	gzipLag  = 16
	otherLag = 256 << 10
)

var (
	errAbandoned = errors.New("the body was closed")
	errNoContent = errors.New("its answer is compressed in a way in which secrets can't be masked")
)

// checkpoint is a place in a compressed body.
type checkpoint struct {
	// The first offset bytes give away no more than the first plain bytes of what is compressed.
	offset, plain int
	// exact says that a gzip file can be ended here and go on differently, from state.
	exact bool
	state gzipState
}

// inspection decodes a body on the side, and passes on its bytes once what they stand for is clear of secrets.
type inspection struct {
	*Body
	yield func([]byte, error) bool
	// failure is the first error that is not in the body's own bytes.
	failure error

	// plain scans what is decoded. raw scans what is passed on, for a secret in a file's name or after its end.
	plain, raw scanner
	out        []byte

	// held has been read, and begins at the offset passed. reserved is what it takes from the budget.
	held             []byte
	passed, reserved int
	// cleared is the last checkpoint before which there is no secret. pending has the first and the last after it.
	cleared checkpoint
	pending []checkpoint
}

// inspect yields a compressed body, masked. The first piece, which may be empty, ends any settling.
func (b *Body) inspect(yield func([]byte, error) bool) {
	i := &inspection{Body: b, yield: yield, plain: scanner{secrets: b.secrets}, raw: scanner{secrets: b.secrets}}
	defer i.free()
	err := i.run()
	if err != nil && !errors.Is(i.failure, errAbandoned) {
		yield(nil, err)
	}
}

func (i *inspection) run() error {
	err := i.decode()
	if err != nil {
		return err
	}
	if len(i.plain.found) > 0 {
		return i.rewrite()
	}
	// What follows the compressed data, or a flaw in it, is passed on as any other bytes are.
	i.endSettling()
	i.pass(i.passed + len(i.held))
	if i.failure != nil {
		return i.failure
	}
	_, err = io.Copy(writerFunc(i.emit), stream(&i.raw, i.source))
	return err
}

// decode returns at the first secret, or where no more can be decoded.
func (i *inspection) decode() error {
	in := bufio.NewReaderSize(i, pieceBytes)
	consumed := func() int { return i.passed + len(i.held) - in.Buffered() }
	var decoder io.Reader = &gunzipper{in: in, consumed: consumed, reached: i.reach}
	lag := gzipLag
	if i.coding != "" {
		var err error
		decoder, err = Decode(in, []string{i.coding}, i.budget)
		if err != nil {
			return err
		}
		lag = otherLag
	}

	piece := make([]byte, pieceBytes)
	for {
		// A few bytes can take minutes to decode, with no read or write that could fail.
		if err := i.budget.Err(); err != nil {
			return err
		}
		n, err := decoder.Read(piece)
		if i.failure != nil {
			return i.failure
		}
		if errors.Is(err, zstd.ErrWindowSizeExceeded) || errors.Is(err, zstd.ErrDecoderSizeExceeded) {
			return errNoContent
		}
		i.plain.feed(piece[:n], err != nil)
		if err != nil || len(i.plain.found) > 0 {
			return nil
		}
		i.plain.discard(i.plain.decided())
		i.clearUpTo(i.plain.decided())
		if consumed()-i.cleared.offset > maxUncleared/2 {
			i.reach(checkpoint{offset: consumed() - lag})
		}
	}
}

// reach notes a checkpoint. All that comes before it has been scanned.
func (i *inspection) reach(c checkpoint) {
	c.plain = i.plain.size()
	if c.plain <= i.plain.decided() {
		c.state.window = append(i.cleared.state.window[:0], c.state.window...)
		i.cleared = c
		i.pending = nil
		return
	}
	c.state.window = slices.Clone(c.state.window)
	i.pending = append(i.pending[:min(len(i.pending), 1)], c)
}

func (i *inspection) clearUpTo(plain int) {
	for len(i.pending) > 0 && i.pending[0].plain <= plain {
		i.cleared = i.pending[0]
		i.pending = i.pending[1:]
	}
}

// Read is the decoder's input. Before it waits for more, it passes on all that it can.
func (i *inspection) Read(p []byte) (int, error) {
	if i.settling && !i.maySettle() {
		i.endSettling()
		_, _ = i.emit(nil)
	}
	if !i.settling {
		i.passCleared()
	}
	if i.failure == nil && i.passed+len(i.held)-i.cleared.offset > maxUncleared {
		i.failure = errNoContent
	}
	if i.failure != nil {
		return 0, i.failure
	}
	n, err := i.source.Read(p)
	i.held = append(i.held, p[:n]...)
	if err != nil && err != io.EOF { //nolint:errorlint // A wrapped one is a broken connection.
		i.failure = err
	}
	return n, err
}

// maySettle reports whether one more piece can be held, and comes in time.
func (i *inspection) maySettle() bool {
	if len(i.held) > maxSettling {
		return false
	}
	if len(i.held) > i.reserved+pieceBytes {
		if !i.budget.TryReserve(maxUncleared) {
			return false
		}
		i.reserved += maxUncleared
	}
	return i.comesInTime()
}

func (i *inspection) passCleared() {
	i.pass(i.cleared.offset)
	// As in a plain stream, an event that ends as a secret begins is held only briefly.
	if len(i.pending) > 0 && i.pending[0].plain <= i.plain.harmless() && !i.source.wait(quietWait) {
		i.clearUpTo(i.plain.harmless())
		i.pass(i.cleared.offset)
	}
}

// pass passes on the held bytes before an offset.
func (i *inspection) pass(offset int) {
	if offset <= i.passed {
		return
	}
	n := offset - i.passed
	for piece := range slices.Chunk(i.held[:n], pieceBytes) {
		_, _ = i.Write(piece)
	}
	i.passed = offset
	if i.reserved > 0 {
		i.held = slices.Clone(i.held[n:])
		i.free()
		return
	}
	i.held = append(i.held[:0], i.held[n:]...)
}

func (i *inspection) free() {
	i.budget.Free(int64(i.reserved))
	i.reserved = 0
}

// Write passes on compressed bytes.
func (i *inspection) Write(p []byte) (int, error) {
	i.out = i.raw.next(i.out[:0], p, false)
	_, err := i.emit(i.out)
	return len(p), err
}

func (i *inspection) emit(p []byte) (int, error) {
	if i.failure == nil && !i.yield(p, nil) {
		i.failure = errAbandoned
	}
	return len(p), i.failure
}

// rewrite passes on the rest of a body in which a secret was found.
func (i *inspection) rewrite() error {
	from := i.cleared
	if !from.exact {
		from = checkpoint{}
	}
	if i.fixed || from.offset < i.passed {
		return ErrCompressedSecret
	}
	i.rewritten = true
	i.endSettling()
	i.pass(from.offset)
	rest := io.MultiReader(bytes.NewReader(i.held), i.source)

	if i.coding != "" {
		// The first decoder is done with, and its share of the budget serves this one.
		plain := &lazy{r: rest, open: decoders[i.coding]}
		_, err := io.Copy(writerFunc(i.emit), i.secrets.Stream(plain))
		return err
	}
	err := i.budget.Reserve(compressorCost)
	if err != nil {
		return err
	}
	defer i.budget.Free(compressorCost)
	// An echo may have begun, by a few characters, before the checkpoint.
	scan := &scanner{secrets: i.secrets}
	if echo := i.plain.found[0]; echo.start < from.plain {
		scan.mark(span{0, echo.end - from.plain})
	}
	err = rewriteGzip(i, bufio.NewReader(rest), from.state, scan)
	if err != nil {
		return err
	}
	_, err = i.emit(i.raw.next(nil, nil, true))
	return err
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
