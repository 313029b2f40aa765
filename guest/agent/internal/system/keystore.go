package system

import (
	"crypto/sha1"
	"encoding/binary"
	"encoding/pem"
	"strconv"
)

// javaKeyStore returns the certificates in a bundle as a JKS file, which every
// release of Java reads, with the password that its own store has.
func javaKeyStore(bundle []byte) []byte {
	const magic, version, trustedCertificate = 0xfeedfeed, 2, 2
	order := binary.BigEndian
	text := func(b []byte, s string) []byte { return append(order.AppendUint16(b, uint16(len(s))), s...) }
	var entries []byte
	count := 0
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		count++
		entries = text(order.AppendUint32(entries, trustedCertificate), "ca-"+strconv.Itoa(count))
		// The time of its creation, and its kind.
		entries = text(order.AppendUint64(entries, 0), "X.509")
		entries = append(order.AppendUint32(entries, uint32(len(block.Bytes))), block.Bytes...)
	}
	store := order.AppendUint32(nil, magic)
	store = order.AppendUint32(store, version)
	store = order.AppendUint32(store, uint32(count))
	store = append(store, entries...)
	// The format fixes how it is summed: the password in UTF-16, this phrase, and the rest.
	var salt []byte
	for _, c := range "changeit" {
		salt = order.AppendUint16(salt, uint16(c))
	}
	sum := sha1.Sum(append(append(salt, "Mighty Aphrodite"...), store...))
	return append(store, sum[:]...)
}
