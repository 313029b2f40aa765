package command

import (
	"bytes"
	"math/rand/v2"
	"os/exec"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func pick(random *rand.Rand, most int, pieces ...string) string {
	var b strings.Builder
	for range random.IntN(most) {
		b.WriteString(pieces[random.IntN(len(pieces))])
	}
	return b.String()
}

func TestDecodingDoesNotDependOnHowAStreamIsCut(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		stream := pick(random, 20, "a", "é", "€", "🐇", "\xff", "\xe2\x82", "\x80", "\xf0\x9f")
		var (
			d   decoder
			got []byte
		)
		for rest := []byte(stream); len(rest) > 0; {
			n := 1 + random.IntN(min(len(rest), 5))
			chunk := d.decode(rest[:n:n])
			if !utf8.Valid(chunk) {
				t.Fatalf("%q gave the chunk %q", stream, chunk)
			}
			got, rest = append(got, chunk...), rest[n:]
		}
		testenv.Equal(t, stream, string(append(got, d.flush()...)), string([]rune(stream)))
	}
}

func TestARingReplaysTheEndOfItsStreamInWholeCharacters(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var (
			r      ring
			stream []byte
			room   = random.Int64N(3000)
			given  int64
		)
		reserve := func(n int64, force bool) bool {
			if given+n > room && !force {
				return false
			}
			given += n
			return true
		}
		for range 30 {
			p := []byte("x" + pick(random, 200, "a", "€", "🐇"))
			r.grow(len(p), reserve)
			r.write(p)
			stream = append(stream, p...)

			from := r.resume(random.Int64N(r.end+10), true)
			var got []byte
			for at := from; at < r.end; at = from + int64(len(got)) {
				chunk := r.read(nil, at, 4+random.IntN(100), true)
				if !utf8.Valid(chunk) || len(chunk) == 0 {
					t.Fatalf("seed %d: got the chunk %q", seed, chunk)
				}
				got = append(got, chunk...)
			}
			if !bytes.Equal(got, stream[from:]) || r.start > int64(len(stream)-len(p)) || given != int64(len(r.data)) {
				t.Fatalf("seed %d: from %d got %q; it holds %d to %d in %d bytes, of %d given", seed, from, got, r.start, r.end, len(r.data), given)
			}
		}
	}
}

func TestPlainLinesSplitAsAShellSplitsThem(t *testing.T) {
	compared := 0
	for seed := range uint64(1500) {
		line := "x " + pick(rand.New(rand.NewPCG(seed, 0)), 9, "a", "b", " ", " ", "'", `"`, `\`, "$", "*", "#", "é") + "z"
		words, plain := splitWords(line)
		if !plain {
			continue
		}
		output, err := exec.Command("sh", "-c", `printf '%s\n' `+line).Output()
		testenv.Must(t, err)
		testenv.Equal(t, line, strings.Join(words, "\n")+"\n", string(output))
		compared++
	}
	if compared < 200 {
		t.Errorf("only %d lines were plain", compared)
	}
}
