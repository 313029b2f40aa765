package cli

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"
	"unicode/utf16"
)

// steers reports whether a character can act on a terminal, reorder a line, or hide in one.
func steers(r rune) bool {
	// Some scripts, and emoji, are spelled with the two joiners.
	return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp) && !unicode.Is(unicode.Join_Control, r)
}

// printable keeps text from a guest or another user from steering the terminal.
func printable(text string, keep ...rune) string {
	return strings.Map(func(r rune) rune {
		if steers(r) && !slices.Contains(keep, r) {
			return '?'
		}
		return r
	}, text)
}

// printableJSON is [printable] for JSON, whose value it keeps. Go's encoder escapes few of those characters.
func printableJSON(encoded string) string {
	var text strings.Builder
	for _, r := range encoded {
		// Those below a space can only be between its values.
		if r < ' ' || !steers(r) {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	return text.String()
}

// plainText passes on lines without what would steer the terminal, or write over them.
type plainText struct{ io.Writer }

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func (w plainText) Write(p []byte) (int, error) {
	_, err := io.WriteString(w.Writer, printable(lineEnds.Replace(string(p)), '\n', '\t'))
	return len(p), err
}
