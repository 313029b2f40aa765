package mask

import (
	"bytes"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"html"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf16"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func pick[T any](random *rand.Rand, options ...T) T { return options[random.IntN(len(options))] }

func randomBytes(random *rand.Rand, size int) []byte {
	data := make([]byte, size)
	for i := range data {
		data[i] = byte(random.Uint32())
	}
	return data
}

// randomSecret is rich in what could be taken for an escape.
func randomSecret(random *rand.Rand) string {
	secret := "k"
	for range 6 + random.IntN(30) {
		plain := string(base64Alphabet[random.IntN(64)])
		secret += pick(random, plain, plain, pick(random, "%", "%41", `\`, `\n`, `\u0041`, "&", "&lt;", `"`, "+", "-", "_", "~", "?", "é", "€", "😀"))
	}
	return secret
}

// An escaper writes one character, escaped or not.
type escaper func(random *rand.Rand, r rune) string

func asItIs(_ *rand.Rand, r rune) string { return string(r) }

func inURL(random *rand.Rand, r rune) (escaped string) {
	for _, b := range []byte(string(r)) {
		escaped += fmt.Sprintf(pick(random, "%%%02x", "%%%02X"), b)
	}
	return pick(random, escaped, url.QueryEscape(string(r)))
}

func inJSON(random *rand.Rand, r rune) (escaped string) {
	for _, unit := range utf16.Encode([]rune{r}) {
		escaped += fmt.Sprintf(pick(random, `\u%04x`, `\u%04X`), unit)
	}
	quoted, _ := json.Marshal(string(r))
	return pick(random, escaped, strings.ReplaceAll(string(quoted[1:len(quoted)-1]), "/", `\/`))
}

func inHTML(random *rand.Rand, r rune) string {
	return pick(random, fmt.Sprintf("&#%d;", r), fmt.Sprintf("&#x%X;", r), html.EscapeString(string(r)))
}

func mixed(random *rand.Rand, r rune) string {
	return pick[escaper](random, asItIs, inURL, inJSON, inHTML)(random, r)
}

// twice escapes for a document, and then that document for another as a library would.
func twice(random *rand.Rand, r rune) string {
	inner := pick[escaper](random, inURL, inJSON)(random, r)
	quoted, _ := json.Marshal(inner)
	return pick(random, url.QueryEscape(inner), string(quoted[1:len(quoted)-1]))
}

// encodeAround encodes a secret with bytes around it. It returns the symbols, and which of them stand for the secret alone.
func encodeAround(random *rand.Rand, secret string) (symbols []rune, echo span) {
	before := random.IntN(9)
	data := slices.Concat(randomBytes(random, before), []byte(secret), randomBytes(random, random.IntN(9)))
	switch random.IntN(3) {
	case 0:
		for _, digit := range hex.EncodeToString(data) {
			symbols = append(symbols, pick(random, digit, []rune(strings.ToUpper(string(digit)))[0]))
		}
		return symbols, span{2 * before, 2 * (before + len(secret))}
	case 1:
		encoding := pick(random, base64.StdEncoding, base64.URLEncoding, base64.RawStdEncoding, base64.RawURLEncoding)
		return []rune(encoding.EncodeToString(data)), span{(8*before + 5) / 6, 8 * (before + len(secret)) / 6}
	}
	// What comes before may look like the start of an escape.
	prefix := pick(random, "", "100%", `\`, "%4", "&", `\u00`)
	return []rune(prefix + secret + pick(random, "", "%", "41", `\`)), span{len(prefix), len(prefix) + len([]rune(secret))}
}

// randomEcho returns a text with an encoded secret in it, and the text as it must be once it is masked.
func randomEcho(random *rand.Rand, secret string) (text, want string) {
	symbols, echo := encodeAround(random, secret)
	escape := pick[escaper](random, asItIs, inURL, inJSON, inHTML, mixed, twice)
	width, lineBreak := pick(random, 0, 4, 7, 60, 76), pick(random, "\n", "\r\n", "\n\t")
	if strings.Contains(string(symbols), secret) {
		width = 0
	}
	write := func(r rune, secret bool) {
		written := escape(random, r)
		text += written
		if secret {
			written = strings.Repeat("*", len(written))
		}
		want += written
	}
	for i, symbol := range symbols {
		if width > 0 && i > 0 && i%width == 0 {
			for _, r := range lineBreak {
				write(r, echo.start < i && i < echo.end)
			}
		}
		write(symbol, echo.start <= i && i < echo.end)
	}
	return text, want
}

func inRandomPieces(random *rand.Rand, data []byte, most int) io.Reader {
	var readers []io.Reader
	for len(data) > 0 {
		n := 1 + random.IntN(min(len(data), most))
		readers, data = append(readers, bytes.NewReader(data[:n])), data[n:]
	}
	return io.MultiReader(readers...)
}

func TestASecretIsMaskedInEveryEncodingAlignmentAndChunking(t *testing.T) {
	// In a bubble, no pause is long enough to pass for silence.
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(3, 4))
		for range 3000 {
			secret := randomSecret(random)
			secrets := New(randomSecret(random), secret+"-longer").With(secret)
			text, want := randomEcho(random, secret)
			got := secrets.Text(text)
			for i := range want {
				if want[i] == '*' && got[i] != '*' {
					t.Fatalf("%q in\n%q gives\n%q, want\n%q", secret, text, got, want)
				}
			}
			// Another reading of an escape at either end can mask a little more.
			if extra := strings.Count(got, "*") - strings.Count(want, "*"); extra > 24 {
				t.Fatalf("%q in\n%q gives\n%q, want\n%q", secret, text, got, want)
			}
			streamed, err := io.ReadAll(secrets.Stream(inRandomPieces(random, []byte(text), pick(random, 1, 5, 50))))
			testenv.Must(t, err)
			if string(streamed) != got {
				t.Fatalf("%q in pieces of\n%q gives\n%q, want\n%q", secret, text, streamed, got)
			}
		}
	})
}

func TestAllButAWholeSecretIsLeftAsItIs(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for range 1000 {
		secret := randomSecret(random)
		wrong := []rune(secret)
		wrong[1+random.IntN(len(wrong)-2)] = '#'
		text, _ := randomEcho(random, string(wrong))
		text += string(randomBytes(random, 200))
		got, err := io.ReadAll(New(secret).Stream(inRandomPieces(random, []byte(text), 40)))
		testenv.Must(t, err)
		if string(got) != text {
			t.Fatalf("%q in\n%q gives\n%q", secret, text, got)
		}
	}
}

func TestEchoesAsServersWriteThemAreMasked(t *testing.T) {
	const secret = `wJal/"é+ K7MD`
	for name, echo := range map[string]string{
		"a query":                 url.QueryEscape(secret),
		"bytes read as Latin-1":   `wJal/\"\u00c3\u00a9+ K7MD`,
		"Python's repr of bytes":  `wJal/"\xc3\xa9+ K7MD`,
		"Base64 in YAML":          "d0ph\n    bC8iw6krIEs3TU",
		"hex with spaces":         fmt.Sprintf("% x", secret),
		"a fingerprint":           strings.ReplaceAll(fmt.Sprintf("% X", secret), " ", ":"),
		"Base64 of PHP's JSON":    base64.StdEncoding.EncodeToString([]byte(`wJal\/\"é+ K7MD`))[:21],
		"Base64 of a query value": base64.RawStdEncoding.EncodeToString([]byte(url.QueryEscape(secret))),
	} {
		testenv.Equal(t, name, New(secret).Text("<"+echo+">"), "<"+strings.Repeat("*", len(echo))+">")
	}
	h := http.Header{"Location": {"/?t=" + url.QueryEscape(secret)}}
	h.Set("X-"+hex.EncodeToString([]byte(secret)), "name")
	New(secret).Header(h)
	testenv.Equal(t, "a header", h, http.Header{"Location": {"/?t=" + strings.Repeat("*", len(url.QueryEscape(secret)))}})
}

// listen returns a function that gives what a reader has produced since the last call, once all is quiet.
func listen(r io.Reader) func() string {
	pieces := make(chan string, 1000)
	go io.Copy(writerFunc(func(p []byte) (int, error) { pieces <- string(p); return len(p), nil }), r) //nolint:errcheck // The test sees what is missing.
	return func() (heard string) {
		synctest.Wait()
		for len(pieces) > 0 {
			heard += <-pieces
		}
		return heard
	}
}

func TestAStreamThatPausesIsHeldOnlyWithinWhatMayBeASecret(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, w := io.Pipe()
		defer w.Close()
		heard := listen(New("s3cr3t-0123").Stream(r))
		for _, step := range []struct{ sent, atOnce, later string }{
			{"data: {}\n\n", "data: {}\n\n", ""},
			// The secret's Base64 begins with c.
			{"data: abc\n\n", "data: abc\n\n", ""},
			{"abc\n", "ab", "c\n"},
			{"> 100%", "> 100", "%"},
			{"> s3cr3t-0123", "> ***********", ""},
			{"> s3cr3t", "> ", ""},
			{"-0123", "***********", ""},
			{"> s3cr3t, or not\n", "> s3cr3t, or not\n", ""},
			{"> s3", "> ", "s3"},
			{"cr3t-0123", "*********", ""},
		} {
			fmt.Fprint(w, step.sent)
			testenv.Equal(t, "what comes at once of "+step.sent, heard(), step.atOnce)
			time.Sleep(time.Minute)
			testenv.Equal(t, "what comes later of "+step.sent, heard(), step.later)
		}
	})
}

func TestWhatIsHeldBackDoesNotTellWhetherAGuessIsRight(t *testing.T) {
	const secret = "ghp_R7x2mQ9vLp4"
	for name, encode := range map[string]func([]byte) string{
		"verbatim": func(b []byte) string { return string(b) },
		"escaped":  func(b []byte) string { return strings.ReplaceAll(fmt.Sprintf("%%% X", b), " ", "%") },
		"hex":      hex.EncodeToString,
		"Base64":   base64.RawStdEncoding.EncodeToString,
	} {
		for known := 4; known < len(secret)-1; known++ {
			for guess := byte('0'); guess <= 'z'; guess++ {
				scan := scanner{secrets: New(secret)}
				passed := scan.next(nil, []byte("<"+encode(append([]byte(secret[:known]), guess))), false)
				if string(passed) != "<" {
					t.Fatalf("%s: after %q, the guess %q lets %q through", name, secret[:known], guess, passed)
				}
			}
		}
	}
}

func TestWhatIsHeldIsBoundedWhateverTheTextIs(t *testing.T) {
	for secret, text := range map[string]string{
		"s3cr3t-0123":                  "czNjcj" + strings.Repeat(" ", 50_000),
		"s3cr3t-4567":                  strings.Repeat("s3cr", 10_000),
		strings.Repeat("a", 999) + "b": strings.Repeat("a", 20_000) + "b",
		strings.Repeat(`\`, 99) + "b":  strings.Repeat(`\`, 2_000) + "b",
	} {
		scan := scanner{secrets: New(secret)}
		var passed []byte
		for piece := range slices.Chunk([]byte(text), 100) {
			passed = scan.next(passed, piece, false)
			if len(scan.text) > scan.secrets.Reach()+len(piece) || len(scan.attempts) > maxAttempts {
				t.Fatalf("for %.20q it holds %d bytes and %d attempts", secret, len(scan.text), len(scan.attempts))
			}
		}
		passed = scan.next(passed, nil, true)
		testenv.Equal(t, "the length", len(passed), len(text))
		testenv.Equal(t, "the end is masked", passed[len(passed)-1] == '*', strings.HasSuffix(text, secret))
	}
}

func BenchmarkStream(b *testing.B) {
	random := rand.New(rand.NewPCG(7, 8))
	binary := randomBytes(random, 4<<20)
	document := strings.Repeat(`{"id":1234,"url":"https:\/\/example.test\/a%20b","text":"Some \"plain\" words, and then a few more of them.\n"},`, 40_000)
	var many []string
	for range 256 {
		many = append(many, base64.RawURLEncoding.EncodeToString(randomBytes(random, 30)))
	}
	for _, body := range []struct{ name, data string }{
		{"binary", string(binary)},
		{"json", document},
		{"base64", base64.StdEncoding.EncodeToString(binary)},
		{"gzip", string(gzipped(6, hex.EncodeToString(binary)))},
	} {
		for _, count := range []int{2, 256} {
			secrets := New(many[:count]...)
			b.Run(fmt.Sprint(body.name, "/", count), func(b *testing.B) {
				b.SetBytes(int64(len(body.data)))
				for b.Loop() {
					_, err := io.Copy(io.Discard, secrets.Body(strings.NewReader(body.data), "", &tally{}))
					testenv.Must(b, err)
				}
			})
		}
	}
}
