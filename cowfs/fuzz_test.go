package cowfs_test

import (
	"testing"

	"github.com/warren-sandbox/warren/cowfs"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func FuzzListing(f *testing.F) {
	f.Add(cowfs.Listing{Size: 1 << 20, Chunks: []cowfs.Chunk{{}, {Offset: cowfs.ChunkBytes}}}.Bytes())
	f.Add(cowfs.Listing{Size: 1 << 20, Chunks: []cowfs.Chunk{{Offset: 1}, {}}}.Bytes())
	f.Add(cowfs.Listing{Size: -1}.Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		l, err := cowfs.ParseListing(data)
		if err != nil {
			return
		}
		testenv.Equal(t, "the listing, written again", l.Bytes(), data)
		var end int64
		for _, c := range l.Chunks {
			if c.Offset < end {
				t.Fatalf("the chunk at %d overlaps another", c.Offset)
			}
			end = c.Offset + min(cowfs.ChunkBytes, l.Size-c.Offset)
		}
		if end > l.Size {
			t.Errorf("a file of %d bytes ends at %d", l.Size, end)
		}
	})
}
