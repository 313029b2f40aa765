package wire

import (
	"bytes"
	"testing"
	"testing/iotest"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func FuzzFrames(f *testing.F) {
	f.Add(Append(Range{Offset: 1, Length: 2}.Append(Hello{1, CapExec}.Append(nil)), CallExec, []byte(`{"id":"c"}`)))
	f.Add([]byte("\x04\xff\xff\xff\xff"))
	f.Add([]byte("\x26\x00\x20\x00\x00cut short"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		var again []byte
		testenv.Allocates(t, MaxCall+16*len(stream), func() {
			for r := NewReader(iotest.HalfReader(bytes.NewReader(stream))); ; {
				kind, err := r.Next()
				if err != nil {
					return
				} else if r.Len() > kind.limit() {
					t.Fatalf("a frame of type %d has %d bytes", kind, r.Len())
				}
				payload, err := r.Payload()
				if err != nil {
					return
				}
				again = Append(again, kind, payload)
			}
		})
		if !bytes.HasPrefix(stream, again) {
			t.Errorf("the frames are written again as %q", again)
		}
	})
}
