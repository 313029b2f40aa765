package egress

import (
	"bufio"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren-sandbox/warren/proxy/egress/mask"
)

const (
	// maxChecks bounds the files of which a session remembers anything. It forgets one that is unused for checkIdle.
	maxChecks = 64
	checkIdle = time.Minute
	// checkAhead is how far past a range a file is read, which is enough for the decoder to clear the range.
	checkAhead = 2 << 20
)

var errCheckDropped = errors.New("too many files are being read in ranges at once; try again")

// remoteFile describes the file that a range is of.
type remoteFile struct {
	size            int64
	version, coding string
}

// isCompressed reports whether a piece is of a compressed file, whose secrets show only if it is decoded from its start.
func (q *ranged) isCompressed(resp *http.Response, got extent, file remoteFile) (bool, error) {
	if file.coding != "" {
		return true, nil
	}
	if got.first == 0 {
		return beginsAsGzip(resp)
	}
	check := q.masking.checks.get(q.Session.ctx, q.key(file))
	if gzip := check.gzip.Load(); gzip != nil {
		return *gzip, nil
	}
	start, err := q.ask(byteRange{last: int64(len(mask.GzipMagic)) - 1}.String())
	if err != nil {
		return false, err
	}
	defer start.Body.Close()
	if !beginsAt(start, 0) {
		return false, fmt.Errorf("it answered %d when asked for the start of the file, without which a range can't be masked",
			start.StatusCode)
	}
	gzip, err := beginsAsGzip(start)
	if err == nil && file.version != "" && validator(start.Header) == file.version {
		check.gzip.Store(&gzip)
	}
	return gzip, err
}

// beginsAsGzip reports whether an answer starts with gzip's magic number. It leaves the body whole.
func beginsAsGzip(resp *http.Response) (bool, error) {
	buffered := bufio.NewReader(resp.Body)
	resp.Body = readCloser{buffered, resp.Body}
	start, err := buffered.Peek(len(mask.GzipMagic))
	if err != nil && err != io.EOF {
		return false, err
	}
	return string(start) == mask.GzipMagic, nil
}

type checkKey [sha256.Size]byte

func (q *ranged) key(file remoteFile) checkKey {
	address := q.original.URL.String()
	return sha256.Sum256(fmt.Appendf(nil, "%q %d %q %q %d", address, file.size, file.version, file.coding, q.known.generation))
}

// checkCompressed returns nil if a file's bytes up to last give away no secret. All
// the requests for one file share the work, so a download in parts reads it only twice.
func (q *ranged) checkCompressed(file remoteFile, last int64) error {
	check := q.masking.checks.get(q.Session.ctx, q.key(file))
	for check.cleared.Load() <= last {
		select {
		case check.turn <- struct{}{}:
		case <-q.r.Context().Done():
			return q.r.Context().Err()
		}
		err := q.advanceCheck(check, file, last)
		<-check.turn
		if errors.Is(err, mask.ErrCompressedSecret) {
			err = errCompressedRange
		}
		if err != nil && check.cleared.Load() <= last {
			return err
		}
	}
	return nil
}

// advanceCheck gives a check more of its file, unless it has cleared last by now.
func (q *ranged) advanceCheck(check *fileCheck, file remoteFile, last int64) error {
	if check.cleared.Load() > last {
		return nil
	}
	if check.in == nil {
		check.start(q.known.Secrets, file.coding, &heldBody{ctx: check.ctx, budget: q.answers, full: errAnswersFull})
	}
	select {
	case <-check.done:
		return check.err
	default:
	}
	if check.fed == file.size {
		_ = check.in.Close()
		<-check.done
		return check.err
	}

	next := byteRange{first: check.fed, last: min(max(last, check.fed)+checkAhead, file.size-1)}
	resp, err := q.ask(next.String())
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if !beginsAt(resp, next.first) || validator(resp.Header) != file.version {
		return errFileChanged
	}
	n, err := io.Copy(check, io.LimitReader(resp.Body, next.last-next.first+1))
	if n == 0 && err == nil {
		return io.ErrUnexpectedEOF
	}
	return err
}

// fileCheck is what is known of one version of a file.
type fileCheck struct {
	// ctx ends when it is forgotten, which idle does.
	ctx    context.Context
	cancel context.CancelFunc
	idle   *time.Timer
	// used is guarded by the lock of its [fileChecks].
	used time.Time

	// gzip is nil until the file's start has been seen.
	gzip atomic.Pointer[bool]
	// cleared counts the bytes at its start that give away no secret.
	cleared atomic.Int64

	// turn is a lock for the rest.
	turn chan struct{}
	// in leads to the decoder, which has had fed bytes.
	in  *io.PipeWriter
	fed int64
	// err says why no more will be cleared. It is set before done is closed.
	done chan struct{}
	err  error
}

func (c *fileCheck) start(secrets mask.Secrets, coding string, budget *heldBody) {
	out, in := io.Pipe()
	c.in = in
	c.done = make(chan struct{})
	context.AfterFunc(c.ctx, func() { _ = in.CloseWithError(errCheckDropped) })
	go func() {
		defer close(c.done)
		defer budget.release()
		c.err = c.decode(secrets.Body(out, coding, budget))
		_ = out.CloseWithError(c.err)
	}()
}

// decode counts the bytes that come out of body as cleared. It never returns nil, even at the end of the file.
func (c *fileCheck) decode(body *mask.Body) (err error) {
	defer body.Close()
	defer func() {
		// In a handler's own goroutine, a decoder's panic would end only its request.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("its answer can't be decoded: %T", cause)
		}
	}()
	body.Fix()
	buf := make([]byte, 32<<10)
	for err == nil {
		var n int
		n, err = body.Read(buf)
		c.cleared.Add(int64(n))
	}
	return cutShort(err)
}

func (c *fileCheck) Write(p []byte) (int, error) {
	c.idle.Reset(checkIdle)
	n, err := c.in.Write(p)
	c.fed += int64(n)
	if err != nil {
		<-c.done
		return n, c.err
	}
	return n, nil
}

// fileChecks has a session's checks. Its zero value is ready to use.
type fileChecks struct {
	mu    sync.Mutex
	byKey map[checkKey]*fileCheck
}

// get returns a file's check, which may be new. That lasts no longer than ctx.
func (f *fileChecks) get(ctx context.Context, key checkKey) *fileCheck {
	f.mu.Lock()
	defer f.mu.Unlock()
	check := f.byKey[key]
	if check == nil || check.ctx.Err() != nil {
		f.makeRoom()
		check = &fileCheck{turn: make(chan struct{}, 1)}
		check.ctx, check.cancel = context.WithCancel(ctx)
		check.idle = time.AfterFunc(checkIdle, check.cancel)
		f.byKey[key] = check
	}
	check.used = time.Now()
	check.idle.Reset(checkIdle)
	return check
}

// makeRoom forgets the check that was unused for longest, if there are too many.
func (f *fileChecks) makeRoom() {
	if f.byKey == nil {
		f.byKey = map[checkKey]*fileCheck{}
	}
	if len(f.byKey) < maxChecks {
		return
	}
	var oldest checkKey
	for key, check := range f.byKey {
		if f.byKey[oldest] == nil || check.used.Before(f.byKey[oldest].used) {
			oldest = key
		}
	}
	f.byKey[oldest].idle.Stop()
	f.byKey[oldest].cancel()
	delete(f.byKey, oldest)
}
