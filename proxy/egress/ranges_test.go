package egress

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"mime"
	"mime/multipart"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren-sandbox/warren/internal/testenv"
)

func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func gzipOf(parts ...[]byte) []byte {
	var file bytes.Buffer
	w, _ := gzip.NewWriterLevel(&file, gzip.BestSpeed)
	_, _ = w.Write(slices.Concat(parts...))
	_ = w.Close()
	return file.Bytes()
}

// gunzipped returns as much as a guest could decode.
func gunzipped(file []byte) (string, error) {
	r, err := gzip.NewReader(bytes.NewReader(file))
	if err != nil {
		return "", err
	}
	plain, err := io.ReadAll(r)
	return string(plain), err
}

// fileServer serves a file with some headers, and counts the bytes that it sends.
func fileServer(file []byte, sent *atomic.Int64, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("Content-Type", "application/octet-stream")
		for pair := range slices.Chunk(headers, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		http.ServeContent(w, req, "", time.Time{}, countingFile{bytes.NewReader(file), sent})
	}
}

type countingFile struct {
	io.ReadSeeker
	read *atomic.Int64
}

func (c countingFile) Read(p []byte) (int, error) {
	n, err := c.ReadSeeker.Read(p)
	c.read.Add(int64(n))
	return n, err
}

type download struct {
	status int
	header http.Header
	body   []byte
	err    error
}

// getRange leaves a coding as it comes. With no ranges it asks for the whole.
func getRange(c *http.Client, url, ranges string) download {
	req, _ := http.NewRequest("GET", url, nil)
	req.Header.Set("Accept-Encoding", "identity")
	if ranges != "" {
		req.Header.Set("Range", "bytes="+ranges)
	}
	resp, err := c.Do(req)
	if err != nil {
		return download{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return download{resp.StatusCode, resp.Header, body, err}
}

// summary has all of an answer that must be the same from any server, whatever its boundary.
func (d download) summary() string {
	_, parameters, _ := mime.ParseMediaType(d.header.Get("Content-Type"))
	if d.status != http.StatusPartialContent {
		return fmt.Sprint(d.status, d.header["Content-Range"], d.err)
	}
	if parameters["boundary"] == "" {
		return fmt.Sprintf("%s %s %x %v", d.header.Get("Content-Range"), d.header.Get("Content-Type"), d.body, d.err)
	}
	var all []string
	for parts := multipart.NewReader(bytes.NewReader(d.body), parameters["boundary"]); ; {
		part, err := parts.NextPart()
		if errors.Is(err, io.EOF) {
			return strings.Join(all, "\n")
		} else if err != nil {
			return err.Error()
		}
		body, err := io.ReadAll(part)
		all = append(all, download{d.status, http.Header(part.Header), body, err}.summary())
	}
}

func TestRangesOfAFileAreThoseOfTheMaskedFile(t *testing.T) {
	const spacing = 50_000
	echoes := []string{secret, hex.EncodeToString([]byte(secret)), base64.StdEncoding.EncodeToString([]byte(secret))[:22], "%73" + secret[1:]}
	var file, want []byte
	for i, echo := range echoes {
		filler := noise(byte(i), spacing-len(echo))
		file = slices.Concat(file, []byte(echo), filler)
		want = slices.Concat(want, bytes.Repeat([]byte("*"), len(echo)), filler)
	}
	file, want = append(file, secret...), append(want, masked...)

	// The same requests go to a server that has the masked file, and that no rule covers.
	url := web(t, public, fileServer(file, new(atomic.Int64), "Etag", `"1"`))
	reference := strings.Replace(web(t, public, fileServer(want, new(atomic.Int64))), "api.test", "other.test", 1)
	random, r := rand.New(rand.NewPCG(1, 2)), newRig(t, withToken())
	oneRange := func() string {
		near := random.IntN(len(echoes)+1)*spacing + random.IntN(40)
		return []string{
			fmt.Sprint(near, "-", near), fmt.Sprint(max(near-30, 0), "-", near+random.IntN(20)),
			fmt.Sprint("-", 1+random.IntN(30)), fmt.Sprint(len(file)-20+random.IntN(30), "-"), "900000-900001",
		}[random.IntN(5)]
	}
	for _, h2 := range []bool{false, true} {
		c := r.client(h2)
		asked := []string{"0-", "3-", "-900000", "5-120000", "0-9223372036854775807", "-9223372036854775807"}
		for range 60 {
			asked = append(asked, oneRange(), oneRange()+", "+oneRange()+","+oneRange())
		}
		for _, ranges := range asked {
			got, want := getRange(c, url, ranges).summary(), getRange(c, reference, ranges).summary()
			if got != want {
				t.Fatalf("bytes=%s gives\n%.300s\nwant\n%.300s", ranges, got, want)
			}
		}
		many := getRange(c, url, strings.Repeat("1-1,", 100)+"2-2")
		testenv.Equal(t, "too many ranges give the whole", many.status == http.StatusOK && bytes.Equal(many.body, want), true)
	}
}

func TestARangeCostsLittleMoreThanItsOwnBytes(t *testing.T) {
	var sent atomic.Int64
	file := noise(1, 4<<20)
	c, url := newRig(t, withToken()).client(false), web(t, public, fileServer(file, &sent, "Etag", `"1"`))
	testenv.Equal(t, "the range", getRange(c, url, "3000000-3000009").body, file[3000000:3000010])
	testenv.Equal(t, "the server sent under 100 KB", sent.Load() < 100_000, true)
}

func TestARangeThatCantBeWidenedIsRefused(t *testing.T) {
	file := slices.Concat(noise(1, 100_000), []byte(secret), noise(2, 100_000))
	serve := fileServer(file, new(atomic.Int64))
	c, url := newRig(t, withToken()).client(false), web(t, public, func(w http.ResponseWriter, req *http.Request) {
		switch req.URL.Path {
		case "/lenient":
			req.Header.Set("Range", "bytes="+req.Header.Get("Range"))
		case "/fixed":
			req.Header.Set("Range", "bytes=100001-100010")
		case "/capped":
			req.Header.Set("Range", strings.Replace(req.Header.Get("Range"), "=0-", "=0-100005", 1))
		case "/azure":
			req.Header.Set("Range", req.Header.Get("X-Ms-Range"))
		case "/items":
			w.Header().Set("Content-Range", "items 0-1/9")
			w.WriteHeader(http.StatusPartialContent)
			fmt.Fprint(w, req.Header.Get("Range"))
			return
		case "/whole":
			fmt.Fprint(w, secret)
			return
		}
		serve(w, req)
	})
	contains(t, fetch(c, "POST", url, "body", "Range", "bytes=100001-100010"), "502", "use a GET")
	contains(t, fetch(c, "GET", url+"/lenient", "", "Range", "100001-100010"), "502", "use a GET")
	contains(t, fetch(c, "GET", url+"/fixed", "", "Range", "bytes=100001-100010"), "502", "too little around the range")
	contains(t, fetch(c, "GET", url+"/azure", "", "X-Ms-Range", "bytes=100001-100010"), "206", "<**********>")
	contains(t, fetch(c, "GET", url+"/items", "", "Range", "items=0-1"), "206", "<items=0-1>")
	contains(t, fetch(c, "GET", url+"/items", "", "Range", "bytes=0-1"), "502", "too little around the range")
	contains(t, fetch(c, "GET", url+"/whole", "", "Range", "bytes=1-2"), "200", "<"+masked+">")
	capped := getRange(c, url+"/capped", "0-")
	testenv.Equal(t, "what a server that caps its answers gives", capped.header.Get("Content-Range"), "bytes 0-67237/200017")
	testenv.Equal(t, "its bytes", bytes.Equal(capped.body, file[:67238]), true)
}

func TestARangeIsWidenedInASignedRequest(t *testing.T) {
	config, placeholder := withAWS()
	serve := fileServer(slices.Concat(noise(1, 100_000), []byte(secret), noise(2, 100_000)), new(atomic.Int64), "Etag", `"1"`)
	c, url := newRig(t, config).client(false), web(t, public, func(w http.ResponseWriter, req *http.Request) {
		if verifySigV4(req, nil) != "user eu-west-1 s3" {
			http.Error(w, "SignatureDoesNotMatch", http.StatusForbidden)
			return
		}
		w.Header().Set("X-Echo", req.Header.Get("Authorization"))
		serve(w, req)
	})
	got := fetchSigned(t, c, placeholder, "s3", "GET", url+"/b/key", "", "Range", "bytes=100001-100010")
	contains(t, got, "206", "bytes 100001-100010/200017", "<**********>", "Signature="+strings.Repeat("*", 64))
}

func TestAGzipFileComesWholeInRangesUnlessItHoldsASecret(t *testing.T) {
	const part = 512 << 10
	before, after := noise(1, 6*part), noise(2, part)
	clean, holding := gzipOf(before, after), gzipOf(before, []byte(strings.Repeat(secret, 100)), after)
	for name, headers := range map[string][]string{
		"a file":               {"Etag", `"1"`},
		"stored with a coding": {"Etag", `"1"`, "Content-Encoding", "gzip"},
		"with no validator":    nil,
	} {
		t.Run(name, func(t *testing.T) {
			c := newRig(t, withToken()).client(true)
			inParts := func(file []byte, sent *atomic.Int64) []download {
				url, parts := web(t, public, fileServer(file, sent, headers...)), make([]download, len(file)/part+1)
				getRange(c, url, "0-0")
				var all sync.WaitGroup
				for i := range parts {
					all.Go(func() { parts[i] = getRange(c, url, fmt.Sprint(i*part, "-", (i+1)*part-1)) })
				}
				all.Wait()
				return parts
			}
			var sent atomic.Int64
			for i, got := range inParts(clean, &sent) {
				if !bytes.Equal(got.body, clean[i*part:min((i+1)*part, len(clean))]) {
					t.Errorf("part %d: %d %.100q %v", i, got.status, got.body, got.err)
				}
			}
			testenv.Equal(t, "it is read about twice", headers == nil || sent.Load() < 3*int64(len(clean)), true)

			var joined []byte
			parts := inParts(holding, new(atomic.Int64))
			for _, got := range parts {
				joined = append(joined, got.body...)
			}
			plain, _ := gunzipped(joined)
			testenv.Equal(t, "the secret arrives", strings.Contains(plain, secret), false)
			// From a slow server, it may be under way before the secret is found.
			if parts[6].err == nil {
				contains(t, string(parts[6].body), "holds a secret")
			}
		})
	}
}
