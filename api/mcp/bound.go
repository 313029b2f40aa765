package mcp

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// These bound what a result takes of the model's context, in bytes.
const (
	// maxPage is for a piece of a file or of a list.
	maxPage = 32 << 10
	// maxStream is for each of stdout, stderr, a script's console and its result.
	maxStream = 16 << 10
	maxError  = 4 << 10
)

// readable replaces what JSON or a host's store would refuse, and makes it no longer.
func readable(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "?"), "\x00", "?")
}

// wholeRunes drops a character that the end of text cuts in two.
func wholeRunes(text string) string {
	for i := len(text) - 1; i >= 0 && i > len(text)-utf8.UTFMax; i-- {
		if utf8.RuneStart(text[i]) {
			if !utf8.FullRuneInString(text[i:]) {
				return text[:i]
			}
			break
		}
	}
	return text
}

// clip keeps the start of a text that is over limit, and more of its end, where failures are reported.
// advice says how to get the rest.
func clip(text string, limit int, advice string) string {
	if len(text) <= limit {
		return readable(text)
	}
	return abridge(text, text, int64(len(text)), limit, advice)
}

// abridge is [clip] for a text of size bytes, of which only the two ends are at hand.
func abridge(start, end string, size int64, limit int, advice string) string {
	start, end = wholeRunes(start[:limit/4]), end[len(end)-(limit-limit/4):]
	for i := 1; i < utf8.UTFMax && !utf8.RuneStart(end[0]); i++ {
		end = end[1:]
	}
	note := strings.TrimSpace(
		fmt.Sprintf("%d bytes are left out here, from offset %d. %s", size-int64(len(start)+len(end)), len(start), advice))
	return readable(start) + "\n[" + note + "]\n" + readable(end)
}

// page returns as many lines as fit, from offset on, or else none.
func page(lines []string, offset int64, none string) result {
	if len(lines) == 0 {
		return say(none)
	} else if offset >= int64(len(lines)) {
		return sayf("There are only %d lines, so none is at offset %d.", len(lines), offset)
	}
	var text strings.Builder
	for i := int(offset); i < len(lines); i++ {
		line := clip(lines[i], maxStream, "")
		if text.Len() > 0 && text.Len()+len(line) >= maxPage {
			fmt.Fprintf(&text, "[%d more lines. Call again with offset %d.]", len(lines)-i, i)
			break
		}
		text.WriteString(line + "\n")
	}
	return say(text.String())
}

// section puts a text under a heading, unless it is empty.
func section(heading, text string) string {
	if text == "" {
		return ""
	}
	return "\n--- " + heading + " ---\n" + text
}
