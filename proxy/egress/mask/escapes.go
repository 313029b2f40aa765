package mask

import (
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// maxNesting is how many times a character may have been escaped, as in JSON within JSON or a URL within a URL.
const maxNesting = 2

// reading is one way to read the start of a text: its first size bytes stand for these.
type reading struct {
	bytes [utf8.UTFMax]byte
	count int
	size  int
}

func byteReading(b byte, size int) reading {
	return reading{bytes: [utf8.UTFMax]byte{b}, count: 1, size: size}
}

func beginsEscape(r rune) bool { return r == '%' || r == '\\' || r == '&' }

// appendReadings appends every reading of the start of text, the longest last.
// sure is false if the bytes that follow text could add another.
func appendReadings(dst []reading, text []byte) (_ []reading, sure bool) {
	dst = append(dst, byteReading(text[0], 1))
	if !beginsEscape(rune(text[0])) {
		return dst, true
	}
	sure = true
	value := rune(text[0])
	for nesting := 1; nesting <= maxNesting && beginsEscape(value); nesting++ {
		u := unescaper{text: text}
		value = u.char(nesting)
		sure = sure && !u.ranOut
		if u.at == dst[len(dst)-1].size {
			continue
		}
		// Such a value may be a byte, or a code point.
		if value <= 0xff {
			dst = append(dst, byteReading(byte(value), u.at))
		}
		if value >= utf8.RuneSelf {
			r := reading{size: u.at}
			r.count = utf8.EncodeRune(r.bytes[:], value)
			dst = append(dst, r)
		}
	}
	return dst, sure
}

// invalid stands for a character or a number that isn't there.
const invalid = -1

// unescaper reads the escapes of URLs, JSON, C and HTML. In each method, nesting
// is how many times the characters that it reads may themselves have been escaped.
type unescaper struct {
	text []byte
	at   int
	// ranOut says that it looked past the end of text.
	ranOut bool
}

// char reads one character. The start of a malformed escape stands for itself.
func (u *unescaper) char(nesting int) rune {
	if nesting == 0 {
		if u.at == len(u.text) {
			u.ranOut = true
			return invalid
		}
		u.at++
		return rune(u.text[u.at-1])
	}
	first := u.char(nesting - 1)
	afterFirst := u.at
	value := first
	switch first {
	case '%':
		value = u.hex(nesting-1, 2)
	case '\\':
		value = u.afterBackslash(nesting - 1)
	case '&':
		value = u.afterAmpersand(nesting - 1)
	}
	if value == invalid {
		u.at = afterFirst
		return first
	}
	return value
}

func digitValue(r rune) rune {
	switch {
	case '0' <= r && r <= '9':
		return r - '0'
	case 'a' <= r && r <= 'f':
		return r - 'a' + 10
	case 'A' <= r && r <= 'F':
		return r - 'A' + 10
	}
	return invalid
}

func (u *unescaper) hex(nesting, digits int) (value rune) {
	for range digits {
		digit := digitValue(u.char(nesting))
		if digit == invalid {
			return invalid
		}
		value = value<<4 | digit
	}
	return value
}

func (u *unescaper) afterBackslash(nesting int) rune {
	const letters, meanings = `"'\/bfnrt`, "\"'\\/\b\f\n\r\t"
	letter := u.char(nesting)
	if i := strings.IndexRune(letters, letter); i >= 0 {
		return rune(meanings[i])
	}
	if letter == 'x' {
		return u.hex(nesting, 2)
	}
	if letter != 'u' {
		return invalid
	}
	value := u.hex(nesting, 4)
	if !utf16.IsSurrogate(value) {
		return value
	}
	if u.char(nesting) != '\\' || u.char(nesting) != 'u' {
		return invalid
	}
	return utf16.DecodeRune(value, u.hex(nesting, 4))
}

var entities = [...]struct {
	name  string
	value rune
}{{"amp;", '&'}, {"lt;", '<'}, {"gt;", '>'}, {"quot;", '"'}, {"apos;", '\''}}

func (u *unescaper) afterAmpersand(nesting int) rune {
	start := u.at
	if u.follows(nesting, "#") {
		return u.reference(nesting)
	}
	for _, entity := range entities {
		u.at = start
		if u.follows(nesting, entity.name) {
			return entity.value
		}
	}
	return invalid
}

func (u *unescaper) follows(nesting int, word string) bool {
	for _, want := range word {
		if u.char(nesting) != want {
			return false
		}
	}
	return true
}

// reference reads the rest of one like &#47; or &#x2F;.
func (u *unescaper) reference(nesting int) (value rune) {
	const maxDigits = 7
	base := rune(10)
	next := u.char(nesting)
	if next == 'x' || next == 'X' {
		base = 16
		next = u.char(nesting)
	}
	for range maxDigits {
		digit := digitValue(next)
		if digit == invalid || digit >= base {
			return invalid
		}
		value = value*base + digit
		next = u.char(nesting)
		if next == ';' {
			return value
		}
	}
	return invalid
}
