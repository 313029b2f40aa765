package vmm

import (
	"bytes"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren-sandbox/warren/internal/testenv"
)

// serialPort is a pipe into which a guest prints a byte every 10 µs.
type serialPort struct {
	unread []byte
	last   time.Time
}

func (s *serialPort) Read(p []byte) (int, error) {
	const perByte = 10 * time.Microsecond
	if len(s.unread) == 0 {
		return 0, os.ErrClosed
	}
	time.Sleep(time.Until(s.last.Add(perByte)))
	printed := min(int(time.Since(s.last)/perByte), len(s.unread))
	n := copy(p, s.unread[:printed])
	s.unread = s.unread[n:]
	s.last = s.last.Add(time.Duration(n) * perByte)
	return n, nil
}

type countedLog struct {
	bytes.Buffer
	writes int
}

func (l *countedLog) Write(p []byte) (int, error) {
	l.writes++
	return l.Buffer.Write(p)
}

func TestAGuestThatKeepsPrintingIsLoggedInFewWrites(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		printed := bytes.Repeat([]byte("0123456789"), 10_000)
		var log countedLog
		copyInBatches(&log, &serialPort{unread: printed, last: time.Now()})
		testenv.Equal(t, "the log is what was printed", bytes.Equal(log.Bytes(), printed), true)
		if log.writes > len(printed)/100 {
			t.Errorf("%d bytes took %d writes", len(printed), log.writes)
		}
	})
}
