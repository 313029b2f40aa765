package dockerfile

import (
	"archive/tar"
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// tarOf fills each file with its name's first letter.
func tarOf(t *testing.T, headers ...tar.Header) []byte {
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, h := range headers {
		testenv.Must(t, w.WriteHeader(&h))
		_, err := w.Write(bytes.Repeat([]byte{h.Name[0]}, int(min(h.Size, 2000))))
		testenv.Must(t, err)
	}
	_ = w.Close()
	return out.Bytes()
}

func TestAContextsDigestCoversAllButTimesAndOwners(t *testing.T) {
	digestOf := func(h tar.Header) string {
		digest, err := copyContext(io.Discard, bytes.NewReader(tarOf(t, h)))
		testenv.Must(t, err)
		return digest
	}
	base := digestOf(tar.Header{Name: "a", Mode: 0o644, Size: 1})
	testenv.Equal(t, "with another time and owner", digestOf(tar.Header{Name: "a", Mode: 0o644, Size: 1, Uid: 7, ModTime: time.Now()}), base)
	seen := map[string]bool{base: true}
	for _, h := range []tar.Header{
		{Name: "aa", Mode: 0o644, Size: 1},
		{Name: "a", Mode: 0o755, Size: 1},
		{Name: "a", Mode: 0o644, Size: 2},
		{Name: "a", Mode: 0o644, Typeflag: tar.TypeSymlink, Linkname: "b"},
		{Name: "a", Mode: 0o644, Typeflag: tar.TypeSymlink, Linkname: "c"},
	} {
		digest := digestOf(h)
		if seen[digest] {
			t.Errorf("%+v has another context's digest", h)
		}
		seen[digest] = true
	}
}

func TestABadContextIsRefusedWithItsCause(t *testing.T) {
	for want, archive := range map[string][]byte{
		"not a whole tar":  bytes.Repeat([]byte("text"), 200),
		`cut short, in "a`: tarOf(t, tar.Header{Name: "a", Size: 2000})[:1000],
		`"../a" doesn't`:   tarOf(t, tar.Header{Name: "../a"}),
		`"/a" doesn't`:     tarOf(t, tar.Header{Name: "/a"}),
		`"disk" is none`:   tarOf(t, tar.Header{Name: "disk", Typeflag: tar.TypeBlock}),
	} {
		_, err := copyContext(io.Discard, bytes.NewReader(archive))
		testenv.Fails(t, err, warren.ErrInvalid, want)
	}
	_, err := copyContext(io.Discard, bytes.NewReader(tarOf(t, tar.Header{Name: "a", Size: maxContextBytes + 1})))
	testenv.Fails(t, err, warren.ErrTooLarge, ".dockerignore")
}

func TestALogGivesOneFailureHoweverItIsSplit(t *testing.T) {
	text := "#5 [1/2] FROM base\n------\n > [2/2] RUN make:\nfirst words\n"
	for i := range 200 {
		text += fmt.Sprintln("line", i)
	}
	text += "error: exit code: 2\n"
	whole := &logReader{}
	_, _ = io.WriteString(whole, text)
	testenv.Contains(t, whole.failure(), "step [2/2] RUN make failed", "first words", "exit code: 2")
	testenv.Equal(t, "the lines that it quotes", strings.Count(whole.failure(), "\n"), maxQuotedLines)

	random := rand.New(rand.NewPCG(1, 2))
	for range 50 {
		split := &logReader{}
		for rest := text; rest != ""; {
			n := min(1+random.IntN(40), len(rest))
			_, _ = io.WriteString(split, rest[:n])
			rest = rest[n:]
		}
		testenv.Equal(t, "the failure", split.failure(), whole.failure())
	}
}

func TestOnlyAnAddFromElsewhereKeepsABuildFromBeingReused(t *testing.T) {
	for line, want := range map[string]bool{
		"#4 [2/3] ADD https://example.test/a /a":        true,
		"#4 [first 2/3] ADD git@example.test:a.git /a":  true,
		"#4 [2/3] ONBUILD ADD http://example.test/a /a": true,
		"#4 [2/3] ADD a.tar /a":                         false,
		"#4 [2/3] RUN curl https://example.test/a":      false,
	} {
		log := &logReader{}
		fmt.Fprintln(log, line)
		testenv.Equal(t, line, log.addsFromURL, want)
	}
}
