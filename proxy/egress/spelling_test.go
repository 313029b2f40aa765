package egress

import (
	"math/rand/v2"
	"net/http"
	"testing"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestSpellingsComeFromTheHeadAloneHoweverItIsSplit(t *testing.T) {
	const message = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nETag: a\r\ncontent-length: 9\r\nx-key: b:c\r\n\r\nX-BODY: d\r\n"
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var s spellings
		s.expectHead()
		for rest := []byte(message); len(rest) > 0; {
			n := 1 + random.IntN(len(rest))
			s.see(rest[:n])
			rest = rest[n:]
		}
		h := http.Header{"Etag": {"a"}, "Content-Length": {"9"}, "X-Key": {"b:c"}, "X-Body": {"d"}}
		s.restore(h)
		testenv.Equal(t, "the header", h, http.Header{"ETag": {"a"}, "Content-Length": {"9"}, "x-key": {"b:c"}, "X-Body": {"d"}})
	}
}
