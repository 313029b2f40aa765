package mcp

import (
	"bytes"
	"image"
	"image/png"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestACellIsShownWithinBounds(t *testing.T) {
	var plot bytes.Buffer
	testenv.Must(t, png.Encode(&plot, image.NewGray(image.Rect(0, 0, 3, 2))))
	var c cell
	c.add(warren.CodeEvent{Type: warren.CodeStdout, Text: strings.Repeat("x", 1<<20)})
	c.add(warren.CodeEvent{Type: warren.CodeResult, PNG: []byte("not an image")})
	for range 20 {
		c.add(warren.CodeEvent{Type: warren.CodeResult, PNG: plot.Bytes()})
	}
	c.add(warren.CodeEvent{Type: warren.CodeError, Name: "KeyError", Value: "a"})

	shown, text, images := c.show(), "", 0
	for _, part := range shown.Content {
		if said, ok := part.(*sdk.TextContent); ok {
			text += said.Text
		} else {
			images++
		}
	}
	testenv.Contains(t, text, "bytes are left out", "KeyError: a", "can't be shown", "3 by 2 pixels", "first 8 of 21")
	testenv.Equal(t, "the images, the failure and the bound", []any{images, shown.IsError, len(text) < maxPage}, []any{7, true, true})
}
