package mask

import (
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
)

// What a byte can be in a form, other than a symbol.
const (
	foreign = -1
	// A gap, such as a line break, may stand between any two symbols.
	gap = -2
)

// form is a way to write a secret, as a run of symbols.
type form struct {
	// index is its place in forms.
	index int
	// symbols gives each byte's meaning. Bytes that are interchangeable have one symbol.
	symbols [256]int16
	// telling is how many symbols of a secret's start are unlikely to occur by chance. They hold about four bytes.
	telling int
	write   func(secret string) []string
}

var verbatim = &form{index: 0, symbols: verbatimSymbols(), telling: 4, write: func(secret string) []string { return []string{secret} }}

var forms = [...]*form{
	verbatim,
	{index: 1, symbols: alphabet("0123456789abcdef", "ABCDEF", "abcdef", hexGaps), telling: 8, write: inHex},
	{index: 2, symbols: alphabet(base64Alphabet, "-_", "+/", "\r\n\t "), telling: 5, write: inBase64},
}

// hexGaps has every byte that is a gap in any form.
const hexGaps = "\r\n\t :"

const base64Alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

func verbatimSymbols() (symbols [256]int16) {
	for b := range symbols {
		symbols[b] = int16(b)
	}
	// As in a query.
	symbols[' '] = '+'
	return symbols
}

// alphabet gives each of aliases the meaning of the byte at its place in meanings.
func alphabet(own, aliases, meanings, gaps string) (symbols [256]int16) {
	for b := range symbols {
		symbols[b] = foreign
	}
	for _, b := range []byte(own) {
		symbols[b] = int16(b)
	}
	for i, b := range []byte(aliases) {
		symbols[b] = int16(meanings[i])
	}
	for _, b := range []byte(gaps) {
		symbols[b] = gap
	}
	return symbols
}

// usualEscapings returns a secret as it stands in a document, which may then be encoded whole.
func usualEscapings(secret string) []string {
	// A string can always be marshalled.
	quoted, _ := json.Marshal(secret)
	inJSON := string(quoted[1 : len(quoted)-1])
	all := []string{
		secret, inJSON, url.QueryEscape(secret),
		strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(secret),
		strings.NewReplacer(`\`, `\\`, `"`, `\"`, `/`, `\/`).Replace(secret),
	}
	slices.Sort(all)
	return slices.Compact(all)
}

func inHex(secret string) (texts []string) {
	for _, escaped := range usualEscapings(secret) {
		texts = append(texts, hex.EncodeToString([]byte(escaped)))
	}
	return texts
}

// inBase64 returns, for each of the three alignments, the symbols that depend on the secret alone.
func inBase64(secret string) (texts []string) {
	for _, escaped := range usualEscapings(secret) {
		for before := range 3 {
			encoded := base64.RawStdEncoding.EncodeToString(append(make([]byte, before), escaped...))
			firstBit, endBit := 8*before, 8*(before+len(escaped))
			texts = append(texts, encoded[(firstBit+5)/6:endBit/6])
		}
	}
	return texts
}

// list is some secrets in one form.
type list struct {
	*form
	// firsts has the bytes with which one of texts begins.
	firsts *[256]bool
	// texts are runs of symbols. They are sorted, so those with one start lie together.
	texts []string
}

func (f *form) list(secrets []string) list {
	var texts []string
	for _, secret := range secrets {
		for _, written := range f.write(secret) {
			symbols := []byte(written)
			for i, b := range symbols {
				symbols[i] = byte(f.symbols[b])
			}
			texts = append(texts, string(symbols))
		}
	}
	slices.Sort(texts)
	firsts := new([256]bool)
	for b, symbol := range &f.symbols {
		firsts[b] = symbol >= 0 && len(narrow(texts, 0, byte(symbol))) > 0
	}
	return list{f, firsts, slices.Compact(texts)}
}
