package mcp

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/warren-sandbox/warren/client"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func read(t *testing.T, content string, args readArgs) result {
	t.Helper()
	content = content[args.Offset:]
	r, err := showFile(&client.File{ReadCloser: io.NopCloser(strings.NewReader(content)), Size: int64(len(content))}, args)
	testenv.Must(t, err)
	return r
}

func TestAFilesPiecesAddUpToIt(t *testing.T) {
	for encoding, content := range map[string]string{"text": strings.Repeat("€", maxPage), inBase64: strings.Repeat("\x00\xff", maxPage)} {
		var got string
		for args, more := (readArgs{Encoding: encoding}), true; more; {
			var piece, note string
			if piece, note, more = strings.Cut(textOf(read(t, content, args)), "|"); more {
				_, err := fmt.Sscanf(note, "[The file has "+fmt.Sprint(len(content))+" bytes, and this stops at %d. Call again with offset %d.]", new(int), &args.Offset)
				testenv.Must(t, err)
			}
			if len(piece) > maxPage {
				t.Fatalf("a piece has %d bytes", len(piece))
			} else if encoding == inBase64 {
				data, err := base64.StdEncoding.DecodeString(piece)
				testenv.Must(t, err)
				piece = string(data)
			}
			got += piece
		}
		testenv.Equal(t, encoding, got == content, true)
	}
}

func TestOnlyAnImageThatAModelTakesIsShown(t *testing.T) {
	picture := func(width int) string {
		var b bytes.Buffer
		testenv.Must(t, png.Encode(&b, image.NewGray(image.Rect(0, 0, width, 2))))
		return b.String()
	}
	padded := picture(3) + strings.Repeat("\x00", 2*maxPage)
	r := read(t, padded, readArgs{})
	testenv.Contains(t, textOf(r), "3 by 2 pixels")
	testenv.Equal[sdk.Content](t, "image", r.Content[1], &sdk.ImageContent{Data: []byte(padded), MIMEType: "image/png"})

	for _, c := range []struct{ content, says string }{
		{picture(maxImageSide + 1), "can't be shown"},
		{picture(3) + strings.Repeat("\x00", maxImage), "can't be shown"},
		{picture(3)[:12], "can't be shown"},
		{picture(3)[:45], "can't be shown"},
		{"\x1f\x8b\x08\x00", "4 bytes, which looks like application/x-gzip"},
		{"GIF89a is a format", "GIF89a is a format"},
		{"caf\xe9", "caf?|[Bytes that are not UTF-8"},
		{"", "empty"},
	} {
		r := read(t, c.content, readArgs{})
		testenv.Contains(t, textOf(r), c.says)
		if _, shown := r.Content[len(r.Content)-1].(*sdk.ImageContent); shown {
			t.Errorf("%.20q was shown", c.content)
		}
	}
}

func TestADownloadThatBreaksIsNotTakenForTheFile(t *testing.T) {
	broken := io.MultiReader(strings.NewReader("half"), iotest.ErrReader(io.ErrUnexpectedEOF))
	_, err := showFile(&client.File{ReadCloser: io.NopCloser(broken), Size: 8}, readArgs{})
	testenv.Fails(t, err, io.ErrUnexpectedEOF)
}
