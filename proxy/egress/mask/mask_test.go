package mask

import (
	"bytes"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

// With two letters, secrets overlap each other and themselves.
func randomText(random *rand.Rand, size int) string {
	text := make([]byte, size)
	for i := range text {
		text[i] = "ab"[random.IntN(2)]
	}
	return string(text)
}

func naive(text string, secrets []string) string {
	out := []byte(text)
	for i := range text {
		for _, secret := range secrets {
			if strings.HasPrefix(text[i:], secret) {
				copy(out[i:], strings.Repeat("*", len(secret)))
			}
		}
	}
	return string(out)
}

func cutUp(random *rand.Rand, text string) (pieces []string) {
	for text != "" {
		n := random.IntN(min(len(text), 12) + 1)
		pieces, text = append(pieces, text[:n]), text[n:]
	}
	return pieces
}

func TestHoweverATextIsCutUpEverySecretInItIsMasked(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		secrets := []string{randomText(random, 6+random.IntN(3)), randomText(random, 6+random.IntN(6))}
		text := randomText(random, 1+random.IntN(200))
		want, pieces := naive(text, secrets), cutUp(random, text)

		var readers []io.Reader
		var frames []byte
		for i, piece := range pieces {
			readers = append(readers, strings.NewReader(piece))
			first := byte(max(1-i, 0))
			if i == len(pieces)-1 {
				first |= finalBit
			}
			frames = appendFrame(appendFrame(frames, finalBit|9, []byte(secrets[0])), first, []byte(piece))
		}
		got, err := io.ReadAll(New(secrets...).Stream(io.MultiReader(readers...)))
		testenv.Must(t, err)
		testenv.Equal(t, "a stream", string(got), want)

		masked, message := New(secrets...).WebSocket(bytes.NewReader(frames), &tally{}), ""
		for first := byte(0); first&(finalBit|controlBit) != finalBit; {
			var size uint64
			first, size, err = readFrameHead(masked)
			testenv.Must(t, err)
			payload := make([]byte, size)
			_, err = io.ReadFull(masked, payload)
			if testenv.Must(t, err); first&controlBit == 0 {
				message += string(payload)
			} else if strings.Trim(string(payload), "*") != "" {
				t.Fatal("a ping is not masked")
			}
		}
		if testenv.Equal(t, "a message", message, want); t.Failed() {
			t.Fatal(secrets, pieces)
		}
	}
}

func TestWhatCantBeMaskedIsRefused(t *testing.T) {
	_, err := Decode(nil, Codings([]string{"Identity, compress"}), nil)
	testenv.Fails(t, err, nil, "compress", "can't be masked")
	_, err = Decode(nil, Codings([]string{"gzip,gzip", "gzip"}), nil)
	testenv.Fails(t, err, nil, "can't be masked")
	_, err = io.ReadAll(New("a secret").WebSocket(bytes.NewReader([]byte{finalBit | 0x40 | 1, 0}), &tally{}))
	testenv.Fails(t, err, nil, "needs an extension")
	got, err := io.ReadAll(New("abcdefgh").Stream(io.MultiReader(strings.NewReader("x abcdefg"), failing{})))
	testenv.Equal(t, "what a broken stream gives", []any{string(got), err}, []any{"x ", io.ErrUnexpectedEOF})
}

type failing struct{}

func (failing) Read([]byte) (int, error) { return 0, io.ErrUnexpectedEOF }
