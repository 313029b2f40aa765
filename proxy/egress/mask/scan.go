package mask

import (
	"slices"
	"sort"
	"strings"
)

// maxAttempts bounds the work for each byte. Only a secret that repeats itself, in a text that does too, comes near it.
const maxAttempts = 256

// scanner finds the echoes in a text that comes in pieces. Its positions count from the start of the whole.
type scanner struct {
	secrets Secrets
	// text is what is still needed, from base on.
	text []byte
	base int
	// pos is the first byte that has not been examined, and released the first that has not been passed on.
	pos, released int

	attempts, spare []attempt
	covers          [len(forms)]cover
	// found has the echoes that have not been passed on whole.
	found    []span
	readings []reading
}

type span struct{ start, end int }

// attempt is a stretch of text that reads as the start of some secrets.
type attempt struct {
	// list has only those secrets.
	list
	// span ends where its next symbol begins.
	span
	// depth counts the symbols that have matched.
	depth int
	// wrapped says that a line has ended since the last symbol.
	wrapped bool
}

// cover holds text back from a secret's telling start for as long as that secret is, whether or
// not the rest matches. Otherwise a guest could tell from what is held that its guess was right so far.
type cover struct {
	span
	// left counts the symbols still to hold. It is zero in one that is not in use.
	left    int
	secret  string
	wrapped bool
}

// next appends to dst what can be passed on after a piece. At the end of a message it holds nothing back.
func (s *scanner) next(dst, piece []byte, end bool) []byte {
	s.feed(piece, end)
	return s.release(dst, s.decided())
}

func (s *scanner) size() int { return s.base + len(s.text) }

func (s *scanner) feed(piece []byte, end bool) {
	s.secrets = s.secrets.current()
	s.text = append(s.text, piece...)
	if s.secrets.Empty() {
		s.pos = s.size()
	}
	for s.pos < s.size() {
		if len(s.attempts) == 0 && !s.covering() {
			s.pos += s.secrets.sieve.index(s.text[s.pos-s.base:])
		}
		rest := s.text[s.pos-s.base:]
		var sure bool
		s.readings, sure = appendReadings(s.readings[:0], rest)
		if !sure && !end {
			return
		}
		s.step(len(rest) == 1 || s.secrets.sieve.pairs.has(pair(rest[0], rest[1])))
		s.pos++
	}
	if end {
		s.attempts = s.attempts[:0]
		clear(s.covers[:])
	}
}

func (s *scanner) covering() bool {
	for i := range s.covers {
		if s.covers[i].left > 0 {
			return true
		}
	}
	return false
}

// step takes every attempt past the readings at pos.
func (s *scanner) step(mayStart bool) {
	for i := range s.covers {
		if c := &s.covers[i]; c.left > 0 && c.end == s.pos {
			c.advance(forms[i], &s.readings[len(s.readings)-1])
		}
	}
	current := s.attempts
	s.attempts = s.spare[:0]
	for i := range current {
		if current[i].end > s.pos {
			s.attempts = append(s.attempts, current[i])
			continue
		}
		for j := range s.readings {
			s.advance(current[i], &s.readings[j])
		}
	}
	s.spare = current
	if mayStart {
		for _, list := range s.secrets.lists {
			for j := range s.readings {
				if r := &s.readings[j]; list.firsts[r.bytes[0]] {
					s.advance(attempt{list: list, span: span{s.pos, s.pos}}, r)
				}
			}
		}
	}
	if len(s.attempts) > maxAttempts {
		// They are given up, so all that they could have come to is masked.
		s.mark(span{s.decided(), s.pos + s.secrets.reach})
		s.attempts = s.attempts[:0]
	}
}

// advance keeps an attempt if a reading continues it.
func (s *scanner) advance(a attempt, r *reading) {
	a.end += r.size
	if a.end-a.start > s.secrets.reach {
		return
	}
	for _, b := range r.bytes[:r.count] {
		symbol := a.symbols[b]
		if symbol == gap && a.depth > 0 && crossGap(b, &a.wrapped) {
			continue
		}
		if symbol < 0 {
			return
		}
		a.texts = narrow(a.texts, a.depth, byte(symbol))
		if len(a.texts) == 0 {
			return
		}
		a.depth++
		a.wrapped = false
		if a.depth == a.telling {
			s.covers[a.index].extend(a)
		}
		if len(a.texts[0]) == a.depth {
			s.mark(a.span)
			a.texts = a.texts[1:]
		}
	}
	// Two ways to read some escapes can lead to the same place.
	if len(a.texts) > 0 && (len(s.readings) == 1 || !slices.ContainsFunc(s.attempts, a.same)) {
		s.attempts = append(s.attempts, a)
	}
}

func (a *attempt) same(b attempt) bool {
	return a.end == b.end && a.depth == b.depth && a.wrapped == b.wrapped && &a.texts[0] == &b.texts[0]
}

// crossGap reports whether an echo may go on after a byte of a gap. An empty line ends it.
func crossGap(b byte, wrapped *bool) bool {
	if b != '\n' {
		return true
	}
	again := *wrapped
	*wrapped = true
	return !again
}

// narrow returns the texts that have a symbol at depth. They are sorted, and agree before that.
func narrow(texts []string, depth int, symbol byte) []string {
	from := sort.Search(len(texts), func(i int) bool { return texts[i][depth] >= symbol })
	texts = texts[from:]
	return texts[:sort.Search(len(texts), func(i int) bool { return texts[i][depth] > symbol })]
}

// extend makes a cover last as long as an attempt could.
func (c *cover) extend(a attempt) {
	if c.left == 0 {
		*c = cover{span: a.span}
	}
	for _, text := range a.texts {
		if len(text)-a.depth > c.left {
			c.left = len(text) - a.depth
			c.secret = text
		}
	}
}

// advance ends a cover early at a character that ends a word, so that a line or an event is never held.
func (c *cover) advance(f *form, r *reading) {
	c.end += r.size
	for _, b := range r.bytes[:r.count] {
		symbol := f.symbols[b]
		if symbol == gap && crossGap(b, &c.wrapped) {
			continue
		}
		inWord := ' ' < b && b <= '~' && b != '"'
		if c.left == 0 || symbol < 0 || !inWord && strings.IndexByte(c.secret, byte(symbol)) < 0 {
			c.left = 0
			return
		}
		c.left--
		c.wrapped = false
	}
}

func (s *scanner) mark(echo span) {
	for len(s.found) > 0 && s.found[len(s.found)-1].end >= echo.start {
		last := s.found[len(s.found)-1]
		s.found = s.found[:len(s.found)-1]
		echo = span{min(echo.start, last.start), max(echo.end, last.end)}
	}
	s.found = append(s.found, echo)
}

// decided returns the position before which no more echoes can begin.
func (s *scanner) decided() int {
	sure := min(s.pos, s.harmless())
	for i := range s.attempts {
		sure = min(sure, s.attempts[i].start)
	}
	return sure
}

// harmless is like decided, but goes past what is too short to tell from chance.
func (s *scanner) harmless() int {
	sure := s.size()
	for i := range s.attempts {
		if a := &s.attempts[i]; a.depth >= a.telling {
			sure = min(sure, a.start)
		}
	}
	for i := range s.covers {
		if c := &s.covers[i]; c.left > 0 {
			sure = min(sure, max(c.start, s.pos-s.secrets.reach))
		}
	}
	return sure
}

// release appends the text up to a position, masked.
func (s *scanner) release(dst []byte, upTo int) []byte {
	if upTo <= s.released {
		return dst
	}
	dst = append(dst, s.text[s.released-s.base:upTo-s.base]...)
	out := dst[len(dst)-(upTo-s.released):]
	for _, echo := range s.found {
		for i := max(echo.start, s.released); i < min(echo.end, upTo); i++ {
			out[i-s.released] = '*'
		}
	}
	s.found = slices.DeleteFunc(s.found, func(echo span) bool { return echo.end <= upTo })
	s.discard(upTo)
	return dst
}

// discard forgets the text up to a position.
func (s *scanner) discard(upTo int) {
	s.released = max(s.released, upTo)
	done := min(s.released, s.pos) - s.base
	s.base += done
	if rest := s.text[done:]; len(rest) > done {
		s.text = rest
	} else {
		s.text = append(s.text[:0], rest...)
	}
}
