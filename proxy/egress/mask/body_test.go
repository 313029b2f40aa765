package mask

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"context"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/warren-sandbox/warren/internal/testenv"
)

const token = "ghp_R7x2mQ9vLp4Zk81"

var stars = strings.Repeat("*", len(token))

// gzipped returns one member, which is flushed between the parts.
func gzipped(level int, parts ...string) []byte {
	var file bytes.Buffer
	w, _ := gzip.NewWriterLevel(&file, level)
	for i, part := range parts {
		if i > 0 {
			_ = w.Flush()
		}
		fmt.Fprint(w, part)
	}
	_ = w.Close()
	return file.Bytes()
}

// unpack returns as much as a guest could decode.
func unpack(coding string, file []byte) (string, error) {
	plain, err := io.ReadAll(&lazy{r: bytes.NewReader(file), open: decoders[coding]})
	return string(plain), err
}

// readBody reads a body as an answer with a length would be, or one with none.
func readBody(t *testing.T, secrets Secrets, r io.Reader, coding string, sized bool) ([]byte, error) {
	budget := &tally{}
	body := secrets.Body(r, coding, budget)
	defer func() {
		body.Close()
		if coding == "" {
			testenv.Equal(t, "what is still reserved", budget.held, 0)
		}
	}()
	if sized {
		_, err := body.Settle()
		if err != nil {
			return nil, err
		}
	}
	return io.ReadAll(body)
}

// randomGzip compresses a text in members and blocks that end anywhere.
func randomGzip(random *rand.Rand, text string, near int) (file []byte) {
	cuts := []int{0, len(text)}
	for range random.IntN(5) {
		cuts = append(cuts, pick(random, random.IntN(len(text)), min(near+random.IntN(30), len(text))))
	}
	slices.Sort(cuts)
	var parts []string
	for i := 1; i < len(cuts); i++ {
		parts = append(parts, text[cuts[i-1]:cuts[i]])
		if i == len(cuts)-1 || random.IntN(3) == 0 {
			file = append(file, gzipped(pick(random, gzip.HuffmanOnly, gzip.NoCompression, 1, 6), parts...)...)
			parts = nil
		}
	}
	return file
}

func TestAGzipFileIsMaskedIfItHoldsASecretAndElseUntouched(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random, secrets := rand.New(rand.NewPCG(9, 10)), New(token)
		for round := range 120 {
			filler := func() string { return hex.EncodeToString(randomBytes(random, pick(random, 1, 100, 100, 5000, 40_000))) }
			before, after := filler(), filler()
			echo, _ := randomEcho(random, token)
			sized, most := random.IntN(2) == 0, pick(random, 100, 100_000)

			clean := randomGzip(random, before+token[:10]+after, len(before))
			// It may be cut short, be damaged, or have something after it.
			clean = pick(random, clean, clean[:random.IntN(len(clean))], slices.Concat(clean, make([]byte, 600)), slices.Concat(clean[:20], clean))
			got, err := readBody(t, secrets, inRandomPieces(random, clean, most), "", sized)
			if err != nil || !bytes.Equal(got, clean) {
				t.Fatalf("round %d: a file with no secret is changed: %v", round, err)
			}

			text := before + echo + after + token
			got, err = readBody(t, secrets, inRandomPieces(random, randomGzip(random, text, len(before)), most), "", sized)
			testenv.Must(t, err)
			plain, err := unpack("gzip", got)
			if err != nil || plain != secrets.Text(text) {
				t.Fatalf("round %d: a file with a secret is not masked, or not whole: %v", round, err)
			}
		}
	})
}

func TestASecretBesideTheCompressedDataIsMasked(t *testing.T) {
	named := slices.Concat([]byte(GzipMagic+"\x08\x00\x00\x00\x00\x00\x03"+strings.Repeat("n", 600)+token+"\x00"), gzipped(6, token)[10:])
	for name, file := range map[string][]byte{
		"in a long name": named,
		"after the end":  append(gzipped(6, "text"), token...),
		"as a trailer":   append(gzipped(6, "")[:15], token...),
		"in no gzip":     []byte(GzipMagic + token),
	} {
		got, err := readBody(t, New(token), bytes.NewReader(file), "", true)
		testenv.Must(t, err)
		testenv.Equal(t, name, bytes.Contains(got, []byte(stars)) && !bytes.Contains(got, []byte(token)), true)
	}
	got, err := readBody(t, New(token), bytes.NewReader(named), "", true)
	testenv.Must(t, err)
	plain, _ := unpack("gzip", slices.Concat(gzipped(6, "")[:10], got[10+600+len(token)+1:]))
	testenv.Equal(t, "what follows a long name", plain, stars)
}

func TestASecretFarIntoAGzipFileNeverArrives(t *testing.T) {
	before := string(randomBytes(rand.New(rand.NewPCG(11, 12)), maxSettling+1<<20))
	file := gzipped(1, before+token+"end")

	got, err := readBody(t, New(token), bytes.NewReader(file), "", false)
	testenv.Must(t, err)
	plain, err := unpack("gzip", got)
	testenv.Equal(t, "with no length it is masked", err == nil && plain == before+stars+"end", true)

	got, err = readBody(t, New(token), bytes.NewReader(file), "", true)
	testenv.Fails(t, err, ErrCompressedSecret)
	plain, _ = unpack("gzip", got)
	testenv.Equal(t, "with a length it ends before the secret", strings.HasPrefix(before, plain) && len(plain) > maxSettling, true)

	got, err = readBody(t, New("another secret"), bytes.NewReader(file), "", true)
	testenv.Equal(t, "with no secret it is whole", err == nil && bytes.Equal(got, file), true)
}

// hangUp ends a body that is being listened to.
func hangUp(w *io.PipeWriter, body *Body) {
	_ = w.Close()
	synctest.Wait()
	body.Close()
}

func TestAGzipStreamIsPassedOnEventByEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		body := New(token).Body(r, "", &tally{})
		defer hangUp(w, body)
		heard, compressor := listen(body), gzip.NewWriter(w)
		var file, want string
		for _, event := range [][2]string{
			{"first\n", "first\n"},
			{strings.Repeat("x", pieceBytes-6), strings.Repeat("x", pieceBytes-6)},
			{"ends in Z\n", "ends in Z\n"},
			// Only the first characters get out, and only because nothing followed them for a while.
			{token[:2], token[:2]},
			{token[2:] + "\n", stars[2:] + "\n"},
			{token[:9], ""},
			{token[9:] + "\n", stars + "\n"},
		} {
			fmt.Fprint(compressor, event[0])
			testenv.Must(t, compressor.Flush())
			time.Sleep(time.Second)
			file, want = file+heard(), want+event[1]
			plain, _ := unpack("gzip", []byte(file))
			testenv.Equal(t, fmt.Sprintf("all has come after %.20q", event[0]), plain == want, true)
		}
	})
}

func TestASlowAnswerWithALengthIsNotHeldForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		go func() {
			compressor := gzip.NewWriter(w)
			fmt.Fprint(compressor, "so far")
			_ = compressor.Flush()
		}()
		body := New(token).Body(r, "", &tally{})
		defer hangUp(w, body)
		rewritten, err := body.Settle()
		testenv.Must(t, err)
		plain, _ := unpack("gzip", []byte(listen(body)()))
		testenv.Equal(t, "what comes", []any{rewritten, plain}, []any{false, "so far"})
	})
}

func TestAGzipFileThatYieldsNothingIsNotHeldForEver(t *testing.T) {
	endlessName := append([]byte(GzipMagic+"\x08\x00\x00\x00\x00\x00\x03"), bytes.Repeat([]byte("n"), 2*maxUncleared)...)
	_, err := readBody(t, New(token), bytes.NewReader(endlessName), "", false)
	testenv.Fails(t, err, nil, "can't be masked")
}

// abandoned is the budget of an answer that nobody waits for.
type abandoned struct{ tally }

func (*abandoned) Err() error { return context.Canceled }

// A few bytes can stand for gigabytes, so the end of the input comes too late to stop the work.
func TestAnAnswerThatNobodyWaitsForIsDecodedNoFurther(t *testing.T) {
	var file bytes.Buffer
	w := brotli.NewWriter(&file)
	_, err := w.Write(make([]byte, 4<<20))
	testenv.Must(t, err)
	testenv.Must(t, w.Close())

	body := New(token).Body(&file, "br", &abandoned{})
	defer body.Close()
	_, err = body.Settle()
	testenv.Fails(t, err, context.Canceled)
}

func TestAnObjectInAnyCodingIsUntouchedUnlessItHoldsASecret(t *testing.T) {
	filler := base64.StdEncoding.EncodeToString(randomBytes(rand.New(rand.NewPCG(13, 14)), 2*maxUncleared))
	for coding, open := range map[string]func(io.Writer) io.WriteCloser{
		"deflate": func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) },
		"br":      func(w io.Writer) io.WriteCloser { return brotli.NewWriterLevel(w, 1) },
		"zstd":    func(w io.Writer) io.WriteCloser { z, _ := zstd.NewWriter(w); return z },
	} {
		var file bytes.Buffer
		w := open(&file)
		fmt.Fprint(w, filler, token, "end")
		testenv.Must(t, w.Close())
		synctest.Test(t, func(t *testing.T) {
			got, err := readBody(t, New("another secret"), bytes.NewReader(file.Bytes()), coding, true)
			testenv.Equal(t, coding+" with no secret is whole", err == nil && bytes.Equal(got, file.Bytes()), true)
			got, err = readBody(t, New(token), bytes.NewReader(file.Bytes()), coding, true)
			testenv.Equal(t, coding+" with a secret is decoded", err == nil && string(got) == filler+stars+"end", true)

			body := New(token).Body(bytes.NewReader(file.Bytes()), coding, &tally{})
			defer body.Close()
			body.Fix()
			got, err = io.ReadAll(body)
			testenv.Fails(t, err, ErrCompressedSecret)
			plain, _ := unpack(coding, got)
			testenv.Equal(t, coding+" that can't change ends before the secret", plain != "" && strings.HasPrefix(filler, plain), true)
		})
	}
}

func TestAWebSocketMessageInGzipIsMasked(t *testing.T) {
	clean, holding := gzipped(6, "nothing"), gzipped(6, "<"+token+">")
	frames := appendFrame(nil, finalBit|binaryFrame, clean)
	frames = appendFrame(appendFrame(frames, binaryFrame, holding[:2]), finalBit, holding[2:])
	frames = appendFrame(appendFrame(frames, binaryFrame, []byte{0x1f}), finalBit, []byte(token))
	budget := &tally{}
	masked := New(token).WebSocket(bytes.NewReader(frames), budget)
	message := func() []byte {
		first, size, err := readFrameHead(masked)
		testenv.Must(t, err)
		testenv.Equal(t, "a frame's first byte", first, finalBit|binaryFrame)
		payload, err := io.ReadAll(io.LimitReader(masked, int64(size)))
		testenv.Must(t, err)
		return payload
	}
	testenv.Equal(t, "one with no secret", message(), clean)
	plain, err := unpack("gzip", message())
	testenv.Equal(t, "one with a secret", []any{plain, err}, []any{"<" + stars + ">", nil})
	testenv.Equal(t, "one that only begins as gzip does", string(message()), "\x1f"+stars)
	_, _, err = readFrameHead(masked)
	testenv.Equal(t, "the end", []any{err, budget.held}, []any{io.EOF, int64(0)})
}
