package wire

import (
	"bytes"
	"strings"
)

// A packed root is an EROFS filesystem on one device, whose files have their contents on others, the packs.
// Devices appear in any order, so each begins with a label: a line of text, where EROFS keeps nothing.
const (
	// LabelBytes bounds a label.
	LabelBytes = 1024
	// MaxPacks bounds the packs of one root. Each is a device, and slows every restore.
	MaxPacks = 12

	rootLabel = "warren-root-1 "
	packLabel = "warren-pack-1 "
)

// RootLabel returns the label of a root that has those packs, in the order of its device table.
func RootLabel(packs []string) []byte { return []byte(rootLabel + strings.Join(packs, " ") + "\n") }

// PackLabel returns the label of the pack with that id.
func PackLabel(id string) []byte { return []byte(packLabel + id + "\n") }

// ParseRootLabel returns the packs of a device that begins with those bytes, or nil if it is no packed root.
func ParseRootLabel(start []byte) (packs []string) { return parseLabel(start, rootLabel) }

// ParsePackLabel returns the id of a device that begins with those bytes, or "" if it is no pack.
func ParsePackLabel(start []byte) (id string) { return strings.Join(parseLabel(start, packLabel), " ") }

func parseLabel(start []byte, prefix string) []string {
	line, _, _ := bytes.Cut(start, []byte("\n"))
	words, ok := strings.CutPrefix(string(line), prefix)
	if !ok {
		return nil
	}
	return strings.Fields(words)
}
