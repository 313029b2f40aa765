package system

import (
	"encoding/binary"
	"slices"
)

// The agent writes SQLite files of one table in one page, so that it needs no database library.
// The format is at https://www.sqlite.org/fileformat2.html.
const (
	minPageBytes, maxPageBytes = 4 << 10, 32 << 10
	fileHeaderBytes            = 100
	// pageReserve is for a page's header, and keeps a row below the size at which it would spill to another page.
	pageReserve = 35
)

// sqliteFile returns a database with one table, or false if the rows don't fit in a page.
// A row's values are nil, an int32, a string or a []byte.
func sqliteFile(table, create string, rows [][]any) ([]byte, bool) {
	var cells [][]byte
	need := pageReserve
	for i, row := range rows {
		cells = append(cells, sqliteCell(i+1, row))
		need += len(cells[i]) + 2
	}
	size := minPageBytes
	for size < need {
		size *= 2
	}
	if size > maxPageBytes {
		return nil, false
	}
	const tablePage = int32(2)
	file := make([]byte, 2*size)
	fillPage(file[:size], fileHeaderBytes, [][]byte{sqliteCell(1, []any{"table", table, table, tablePage, create})})
	fillPage(file[size:], 0, cells)
	copy(file, "SQLite format 3\x00")
	binary.BigEndian.PutUint16(file[16:], uint16(size))
	// The versions for writing and reading, the reserved bytes, and three fixed fractions.
	copy(file[18:], []byte{1, 1, 0, 64, 32, 32})
	const schemaFormat, utf8 = 4, 1
	binary.BigEndian.PutUint32(file[44:], schemaFormat)
	binary.BigEndian.PutUint32(file[56:], utf8)
	return file, true
}

// fillPage makes a table's leaf page, whose header is at start.
func fillPage(page []byte, start int, cells [][]byte) {
	const tableLeaf, headerBytes = 0x0d, 8
	end := len(page)
	for i, cell := range cells {
		end -= len(cell)
		copy(page[end:], cell)
		binary.BigEndian.PutUint16(page[start+headerBytes+2*i:], uint16(end))
	}
	page[start] = tableLeaf
	binary.BigEndian.PutUint16(page[start+3:], uint16(len(cells)))
	binary.BigEndian.PutUint16(page[start+5:], uint16(end))
}

func sqliteCell(id int, row []any) []byte {
	var types, values []byte
	for _, value := range row {
		serialType := 0
		switch v := value.(type) {
		case int32:
			serialType = 4
			values = binary.BigEndian.AppendUint32(values, uint32(v))
		case []byte:
			serialType = 12 + 2*len(v)
			values = append(values, v...)
		case string:
			serialType = 13 + 2*len(v)
			values = append(values, v...)
		}
		types = append(types, varint(serialType)...)
	}
	// The header's size counts the bytes that give it.
	headerBytes := len(types) + len(varint(len(types)+1))
	record := slices.Concat(varint(headerBytes), types, values)
	return slices.Concat(varint(len(record)), varint(id), record)
}

// varint encodes a number as SQLite does, with the high bits first.
func varint(n int) []byte {
	encoded := []byte{byte(n & 0x7f)}
	for n >>= 7; n > 0; n >>= 7 {
		encoded = slices.Insert(encoded, 0, byte(n)|0x80)
	}
	return encoded
}
