package erofs

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

const (
	// xattrHeaderBytes is the size of struct erofs_xattr_ibody_header, which is all zeros here.
	xattrHeaderBytes = 12
	xattrAlignment   = 4
)

// ErrXattrsTooLarge means that one file has a value of 64 KiB, or 256 KiB of attributes in all.
var ErrXattrsTooLarge = errors.New("are too large")

// xattrPrefixes has the number that is stored in place of each prefix.
var xattrPrefixes = map[string]byte{"user.": 1, "system.posix_acl_access": 2, "system.posix_acl_default": 3, "security.": 6}

func encodeXattrs(xattrs map[string]string) ([]byte, error) {
	if len(xattrs) == 0 {
		return nil, nil
	}
	data := make([]byte, xattrHeaderBytes)
	for _, name := range slices.Sorted(maps.Keys(xattrs)) {
		prefix, suffix := splitXattrName(name)
		value := xattrs[name]
		if prefix == 0 {
			return nil, fmt.Errorf("include %.200q, which is of an unknown kind", name)
		}
		if len(value) > math.MaxUint16 {
			return nil, ErrXattrsTooLarge
		}
		data = append(data, byte(len(suffix)), prefix)
		data = binary.LittleEndian.AppendUint16(data, uint16(len(value)))
		data = append(data, suffix+value...)
		data = append(data, zeros[:-len(data)&(xattrAlignment-1)]...)
	}
	if len(data) > math.MaxUint16*xattrAlignment {
		return nil, ErrXattrsTooLarge
	}
	return data, nil
}

func splitXattrName(name string) (prefix byte, suffix string) {
	for text, number := range xattrPrefixes {
		if suffix, ok := strings.CutPrefix(name, text); ok {
			return number, suffix
		}
	}
	return 0, name
}

// xattrCount is an inode's i_xattr_icount, in which the header counts as one and so does each word after it.
func xattrCount(encoded []byte) uint16 {
	if len(encoded) == 0 {
		return 0
	}
	return uint16(1 + (len(encoded)-xattrHeaderBytes)/xattrAlignment)
}
