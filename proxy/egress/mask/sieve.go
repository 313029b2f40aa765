package mask

import "strings"

// sieve quickly rules out most places in a text as the start of an echo.
type sieve struct {
	// pairs has each two bytes with which one may begin.
	pairs bitSet
	// quads has the hash of each first four symbols. Looking further than a form's telling would defeat a [cover].
	quads bitSet
}

type bitSet [1 << 10]uint64

func (b *bitSet) add(n uint16)      { b[n>>6] |= 1 << (n & 63) }
func (b *bitSet) has(n uint16) bool { return b[n>>6]&(1<<(n&63)) != 0 }

func pair(first, second byte) uint16 { return uint16(first) | uint16(second)<<8 }

func hashQuad(quad uint32) uint16 { return uint16(quad * 0x9e3779b1 >> 16) }

// byteClass is what the sieve knows of a byte, in whichever form.
type byteClass struct {
	// loose is the same for bytes that some form takes for each other.
	loose       byte
	gap, escape bool
}

var byteClasses = func() (classes [256]byteClass) {
	for b := range classes {
		classes[b] = byteClass{loose: byte(b), gap: strings.IndexByte(hexGaps, byte(b)) >= 0, escape: beginsEscape(rune(b))}
	}
	for _, alias := range []string{"Aa", "Bb", "Cc", "Dd", "Ee", "Ff", "-+", " +", "_/"} {
		classes[alias[0]].loose = alias[1]
	}
	return classes
}()

// escapeSieve passes the start of every escape, which may stand for anything.
var escapeSieve = func() (s sieve) {
	for _, first := range []byte(`%\&`) {
		for second := range 256 {
			readings, sure := appendReadings(nil, []byte{first, byte(second)})
			if len(readings) > 1 || !sure {
				s.pairs.add(pair(first, byte(second)))
			}
		}
	}
	return s
}()

func (s *sieve) add(l list) {
	for i, text := range l.texts {
		var quad uint32
		for _, symbol := range []byte(text[:4]) {
			quad = quad<<8 | uint32(byteClasses[symbol].loose)
		}
		s.quads.add(hashQuad(quad))
		if i == 0 || l.texts[i-1][:2] != text[:2] {
			s.addPairs(l.form, text)
		}
	}
}

func (s *sieve) addPairs(f *form, text string) {
	for first, symbol := range &f.symbols {
		if symbol != int16(text[0]) {
			continue
		}
		for second, symbol := range &f.symbols {
			if symbol == int16(text[1]) || symbol == gap || byteClasses[second].escape {
				s.pairs.add(pair(byte(first), byte(second)))
			}
		}
	}
}

// index returns the first place that it can't rule out. That is so of a text's last byte.
func (s *sieve) index(text []byte) int {
	for i := 1; i < len(text); i++ {
		if s.pairs.has(pair(text[i-1], text[i])) && s.passesQuad(text[i-1:]) {
			return i - 1
		}
	}
	return len(text) - 1
}

// passesQuad tries the first four bytes of a text, and the first four that are no gap.
func (s *sieve) passesQuad(text []byte) bool {
	var plain, joined uint32
	symbols := 0
	for i, b := range text[:min(len(text), 16)] {
		class := byteClasses[b]
		if class.escape {
			return true
		}
		if i < 4 {
			plain = plain<<8 | uint32(class.loose)
		}
		if class.gap {
			continue
		}
		joined = joined<<8 | uint32(class.loose)
		symbols++
		if symbols == 4 {
			return s.quads.has(hashQuad(plain)) || s.quads.has(hashQuad(joined))
		}
	}
	return true
}
