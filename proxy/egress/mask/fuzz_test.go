package mask

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

const fuzzSecret = "s3cs3cret"

func inPieces(data []byte, size uint8) io.Reader {
	var readers []io.Reader
	for piece := range slices.Chunk(data, int(size)+1) {
		readers = append(readers, bytes.NewReader(piece))
	}
	return io.MultiReader(readers...)
}

func FuzzStream(f *testing.F) {
	f.Add("an abababab echo ababab", "ababab", "b echo a", uint8(2))
	f.Add(`%2561\\u0062&#97;bab YWJh\nYmFi 61:62:61:62:61:62 \%`, "ababab", `\%&\%&`, uint8(0))
	f.Fuzz(func(t *testing.T, text, first, second string, piece uint8) {
		secrets := New(first, second)
		got, err := io.ReadAll(secrets.Stream(inPieces([]byte(text), piece)))
		testenv.Must(t, err)
		testenv.Equal(t, "the stream", string(got), secrets.Text(text))
		texts := slices.DeleteFunc([]string{strings.TrimSpace(first), strings.TrimSpace(second)}, func(s string) bool { return len(s) < MinBytes })
		for i, b := range []byte(naive(text, texts)) {
			if got[i] != '*' && got[i] != b {
				t.Fatalf("the guest gets %q", got)
			}
		}
	})
}

func FuzzBody(f *testing.F) {
	f.Add(gzipped(gzip.BestCompression, "<"+fuzzSecret+">"), uint8(3), true)
	f.Add(slices.Concat(gzipped(gzip.NoCompression, "s3c", "s3c"), gzipped(gzip.HuffmanOnly, "ret"), []byte(fuzzSecret)), uint8(0), false)
	f.Fuzz(func(t *testing.T, file []byte, piece uint8, sized bool) {
		passed, _ := readBody(t, New(fuzzSecret), inPieces(file, piece), "", sized)
		plain, _ := unpack("gzip", passed)
		if bytes.Contains(passed, []byte(fuzzSecret)) || strings.Contains(plain, fuzzSecret) {
			t.Fatalf("the guest gets %q", passed)
		}
	})
}

func FuzzWebSocket(f *testing.F) {
	f.Add([]byte("\x01\x06s3cs3c\x89\x09"+fuzzSecret+"\x80\x03ret"), uint8(3))
	f.Add([]byte("\x82\x7e\x00\x09"+fuzzSecret+"\x82\x7f\xff\xff\xff\xff\xff\xff\xff\xffs3c"), uint8(0))
	f.Fuzz(func(t *testing.T, frames []byte, piece uint8) {
		var passed []byte
		secrets := New(fuzzSecret)
		testenv.Allocates(t, 256*len(frames), func() { passed, _ = io.ReadAll(secrets.WebSocket(inPieces(frames, piece), &tally{})) })
		var message []byte
		for r := bytes.NewReader(passed); r.Len() > 0; {
			first, size, err := readFrameHead(r)
			testenv.Must(t, err)
			payload := make([]byte, size)
			_, err = io.ReadFull(r, payload)
			testenv.Must(t, err)
			if first&controlBit == 0 {
				if payload = append(message, payload...); first&finalBit == 0 {
					message = payload
				} else {
					message = nil
				}
			}
			if bytes.Contains(payload, []byte(fuzzSecret)) {
				t.Fatalf("the guest gets %q", payload)
			}
		}
	})
}

// tally is a budget that only counts.
type tally struct{ held int64 }

func (b *tally) Reserve(n int64) error   { b.held += n; return nil }
func (b *tally) TryReserve(n int64) bool { b.held += n; return true }
func (b *tally) Free(n int64)            { b.held -= n }
func (b *tally) Err() error              { return nil }

func FuzzGRPC(f *testing.F) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte("<" + fuzzSecret + ">"))
	testenv.Must(f, w.Close())
	f.Add(slices.Concat([]byte("\x00\x00\x00\x00\x09"+fuzzSecret+"\x01\x00\x00\x00"), []byte{byte(packed.Len())}, packed.Bytes()), uint8(4), true)
	f.Add([]byte("\x01\x00\x00\x00\x0e\x01\x09\x00\xf6\xff"+fuzzSecret+"\x00\xff\xff\xff\xff"+fuzzSecret), uint8(0), false)
	f.Fuzz(func(t *testing.T, messages []byte, piece uint8, gzipped bool) {
		budget := &tally{}
		passed, _ := io.ReadAll(New(fuzzSecret).GRPC(inPieces(messages, piece), map[bool]string{true: "gzip", false: "deflate"}[gzipped], budget))
		testenv.Equal(t, "what is still held", budget.held, 0)
		for len(passed) > 0 {
			end := min(5+int(binary.BigEndian.Uint32(passed[1:])), len(passed))
			if passed[0]&1 != 0 || strings.Contains(string(passed[5:end]), fuzzSecret) {
				t.Fatalf("the guest gets %q", passed[:end])
			}
			passed = passed[end:]
		}
	})
}
