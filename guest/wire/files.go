package wire

import (
	"encoding/binary"
	"errors"
	"io"
	"time"

	"github.com/warren-sandbox/warren"
)

// Bounds on a search.
const (
	// DefaultMatches is the limit of a search that sets none.
	DefaultMatches = 1000
	// MaxMatches is the highest limit. A search that asks for more gets this.
	MaxMatches = 100_000
	// MaxMatchBytes bounds the sum of a search's match frames.
	MaxMatchBytes = 16 << 20
)

// MatchLimit returns how many matches a search with the given Limit may return.
func MatchLimit(limit int) int {
	if limit <= 0 {
		return DefaultMatches
	}
	return min(limit, MaxMatches)
}

// FileInfo describes a file.
type FileInfo struct {
	// Path is absolute.
	Path    string    `json:"path"`
	IsDir   bool      `json:"is_dir,omitempty"`
	Size    int64     `json:"size"`
	ModTime time.Time `json:"mod_time"`
	// Mode holds the nine permission bits.
	Mode uint32 `json:"mode,omitempty"`
	// ETag is a strong HTTP entity tag, quotes included. Only [Open] sets it.
	ETag string `json:"etag,omitempty"`
}

// Open opens a file for the read frames that follow. Here and in the other
// file calls, a relative path is under Run.WorkDir.
type Open struct {
	Path string           `json:"path"`
	Run  warren.RunConfig `json:"run"`
	// Login makes Path and Run a [Place].
	Login bool `json:"login,omitempty"`
}

// Range asks for up to [MaxData] bytes of an open file. The answer is shorter
// only where the file ends.
type Range struct {
	Offset int64
	Length int
}

// Append adds r's frame to b.
func (r Range) Append(b []byte) []byte {
	p := binary.BigEndian.AppendUint64(make([]byte, 0, 12), uint64(r.Offset))
	return Append(b, TypeRead, binary.BigEndian.AppendUint32(p, uint32(r.Length)))
}

// Range decodes the current frame, which is of [TypeRead].
func (r *Reader) Range() (Range, error) {
	var p [12]byte
	if _, err := io.ReadFull(r, p[:]); err != nil {
		return Range{}, unexpected(err)
	}
	offset, length := int64(binary.BigEndian.Uint64(p[:])), binary.BigEndian.Uint32(p[8:])
	if offset < 0 || length > MaxData {
		return Range{}, errors.New("a read is out of bounds")
	}
	return Range{offset, int(length)}, nil
}

// Upload writes the data frames that follow it to a file.
type Upload struct {
	Path string `json:"path"`
	// Mode holds Unix permission bits, up to 07777. Zero keeps the mode of a
	// file that exists, and gives a new one 0644.
	Mode uint32           `json:"mode,omitempty"`
	Run  warren.RunConfig `json:"run"`
	// NoSync lets the guest answer before the file is on disk.
	NoSync bool `json:"no_sync,omitempty"`
	// Login makes Path and Run a [Place].
	Login bool `json:"login,omitempty"`
	// Replace removes any file or link that is there, so that nothing of it is kept. It needs Login.
	Replace bool `json:"replace,omitempty"`
	// Metadata replaces the file's, unless it is nil.
	Metadata map[string]string `json:"metadata,omitzero"`
}

// Uploaded answers [Upload].
type Uploaded struct {
	Size int64 `json:"size"`
	// Synced says that the file and its name are on disk. The first agents never sync.
	Synced bool `json:"synced,omitempty"`
	// Path is absolute. Only an agent with [CapLogin] sets it.
	Path string `json:"path,omitempty"`
}

// Glob lists what matches Pattern under Path.
type Glob struct {
	Pattern string           `json:"pattern"`
	Path    string           `json:"path"`
	Limit   int              `json:"limit,omitempty"`
	Run     warren.RunConfig `json:"run"`
}

// GlobResult is what a [Glob] found.
type GlobResult struct {
	Matches   []FileInfo
	Truncated bool
}

// Grep finds the lines that hold the literal text Pattern, in or under Path.
type Grep struct {
	Pattern string `json:"pattern"`
	Path    string `json:"path"`
	// Glob picks files: by base name if it has no "/" or "**", and otherwise by
	// their path relative to Path.
	Glob  string           `json:"glob,omitempty"`
	Limit int              `json:"limit,omitempty"`
	Run   warren.RunConfig `json:"run"`
}

// GrepMatch is one line that a [Grep] found.
type GrepMatch struct {
	Path string `json:"path"`
	// Line counts from 1.
	Line int    `json:"line"`
	Text string `json:"text"`
}

// GrepResult is what a [Grep] found.
type GrepResult struct {
	Matches   []GrepMatch
	Truncated bool
}

// Searched follows the match frames of a [Glob] or a [Grep].
type Searched struct {
	// Truncated says that a limit ended the search early.
	Truncated bool `json:"truncated,omitempty"`
}
