package mcp

import (
	"bytes"
	"context"
	"encoding/base64"
	"fmt"
	"image"
	_ "image/gif" // These three are the formats that models take.
	_ "image/jpeg"
	_ "image/png"
	"io"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/warren-sandbox/warren/client"
)

const (
	// A model's provider may refuse the whole conversation for an image that is larger.
	maxImage         = 3 << 20
	maxImageSide     = 8000
	maxDecodedPixels = 4 << 20

	inBase64 = "base64"
)

const pathHelp = "The file's path. A relative one is under the directory that commands start in, and ~ is not expanded."

func fileTools() []tool {
	encodings := map[string][]any{"encoding": {"text", inBase64}}
	return []tool{
		define(about{
			name: "read_file", title: "Read a file", effect: reads, numbers: anyOffset, choices: encodings,
			arguments: map[string]string{"path": pathHelp},
			description: "Read a file in a sandbox. Text comes 32 KiB at a time, with the offset to go on from. " +
				"A PNG, JPEG or GIF of up to 3 MiB comes as an image that you can see. " +
				"Another binary file is only described, unless you ask for base64. To list a directory or search a large file, use run_command.",
		}, Caller.readFile),
		define(about{
			name: "write_file", title: "Write a file", effect: destroys, choices: encodings,
			arguments: map[string]string{"path": pathHelp},
			description: "Create a file in a sandbox, or replace the whole of one, and make any missing directories. " +
				"The content is written as it is, with no shell quoting. To get a large file, download it with run_command.",
		}, Caller.writeFile),
	}
}

type atPath struct {
	inSandbox
	Path string `json:"path"`
}

type readArgs struct {
	atPath
	Offset   int64  `json:"offset,omitempty" jsonschema:"The byte to start at."`
	Encoding string `json:"encoding,omitempty" jsonschema:"Use base64 only when you need the exact bytes of a small binary file."`
}

func (c Caller) readFile(ctx context.Context, args readArgs) (result, error) {
	f, err := c.API.DownloadFrom(ctx, args.Sandbox, args.Path, args.Offset)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return showFile(f, args)
}

func showFile(f *client.File, args readArgs) (result, error) {
	// One byte more says whether the file goes on.
	data, err := io.ReadAll(io.LimitReader(f, maxPage+1))
	if err != nil {
		return nil, fmt.Errorf("read the file: %w", err)
	}
	size := "an unknown number of"
	if f.Size >= 0 {
		size = fmt.Sprint(args.Offset + f.Size)
	}
	piece := func(text string, length int, notes ...string) (result, error) {
		if length < len(data) {
			next := args.Offset + int64(length)
			notes = append(notes, fmt.Sprintf("[The file has %s bytes, and this stops at %d. Call again with offset %d.]", size, next, next))
		}
		return say(append([]string{text}, notes...)...), nil
	}
	kind := http.DetectContentType(data)
	switch {
	case len(data) == 0:
		return say("[The file is empty.]"), nil
	case args.Encoding == inBase64:
		length := min(len(data), base64.StdEncoding.DecodedLen(maxPage))
		return piece(base64.StdEncoding.EncodeToString(data[:length]), length)
	case bytes.IndexByte(data, 0) < 0:
		text := string(data)
		if len(text) > maxPage {
			text = wholeRunes(text[:maxPage])
		}
		if !utf8.ValidString(text) {
			return piece(readable(text), len(text), "[Bytes that are not UTF-8 were replaced, so don't write this text back.]")
		}
		return piece(text, len(text))
	case args.Offset == 0 && strings.HasPrefix(kind, "image/"):
		return showImage(io.MultiReader(bytes.NewReader(data), f), kind, size)
	}
	return sayf(
		"[A binary file of %s bytes, which looks like %s. Examine or convert it with run_command, or set encoding to base64.]", size, kind), nil
}

func showImage(file io.Reader, kind, size string) (result, error) {
	data, err := io.ReadAll(io.LimitReader(file, maxImage+1))
	if err != nil {
		return nil, fmt.Errorf("read the file: %w", err)
	}
	config, _, err := image.DecodeConfig(bytes.NewReader(data))
	if err != nil || len(data) > maxImage || max(config.Width, config.Height) > maxImageSide || !whole(data, config) {
		return sayf(
			"[An %s of %s bytes that can't be shown. Use run_command to make a PNG or JPEG of it, within %d MiB and %d pixels a side.]",
			kind, size, maxImage>>20, maxImageSide), nil
	}
	r := sayf("[An %s of %d by %d pixels.]", kind, config.Width, config.Height)
	r.Content = append(r.Content, &sdk.ImageContent{Data: data, MIMEType: kind})
	return r, nil
}

// whole decodes an image of the usual sizes. Of a larger one, which would take too much memory, it checks only the end.
func whole(data []byte, config image.Config) bool {
	if config.Width*config.Height <= maxDecodedPixels {
		_, _, err := image.Decode(bytes.NewReader(data))
		return err == nil
	}
	return slices.ContainsFunc([]string{"IEND\xaeB`\x82", "\xff\xd9", "\x00;"}, func(end string) bool {
		return bytes.HasSuffix(data, []byte(end))
	})
}

type writeArgs struct {
	atPath
	Content  string `json:"content" jsonschema:"All that the file is to hold."`
	Encoding string `json:"encoding,omitempty" jsonschema:"How content is written here. Use base64 for a binary file."`
}

func (c Caller) writeFile(ctx context.Context, args writeArgs) (_ result, err error) {
	data := []byte(args.Content)
	if args.Encoding == inBase64 {
		data, err = base64.StdEncoding.DecodeString(args.Content)
		if err != nil {
			return nil, fmt.Errorf("nothing was written, since content is not standard base64 with padding: %w", err)
		}
	}
	uploadErr := c.API.Upload(ctx, args.Sandbox, args.Path, bytes.NewReader(data), client.UploadOptions{})
	return sayf("Wrote %d bytes to %s.", len(data), args.Path), uploadErr
}
