package system

import (
	"crypto/md5"
	"crypto/sha1"
	"encoding/asn1"
	"encoding/binary"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// NSS, which Chromium uses, reads no bundle: each user has a database. The agent keeps its
// CAs in one of its own, and has each user's load that as a further module.
const (
	ownNSSDir = "/etc/warren/nssdb"
	// Chromium reads the second only if the first is missing.
	homeNSSDir      = ".pki/nssdb"
	newerHomeNSSDir = ".local/share/pki/nssdb"
	nssModuleName   = "name=Warren's CAs\n"
	// nssColumns has a column for each attribute of PKCS #11, named for its number.
	nssColumns = "id a0 a1 a2 a3 a10 a11 a12 a80 a81 a82 a83 a84 a85 a86 a87 a88 a89 a8a a8b a90 " +
		"a100 a101 a102 a103 a104 a105 a106 a107 a108 a109 a10a a10b a10c a110 a111 a120 a121 a122 a123 a124 a125 a126 a127 a128 a129 " +
		"a130 a131 a132 a133 a134 a160 a161 a162 a163 a164 a165 a166 a170 a180 a181 a200 a201 a202 a210 a300 a301 a302 " +
		"a400 a401 a402 a403 a404 a405 a406 a480 a481 a482 a500 a501 a502 a503 a40000211 a40000212 a80000001 " +
		"ace534351 ace534352 ace534353 ace534354 ace534355 ace534356 ace534357 ace534358 ace534364 ace534365 ace534366 ace534367 " +
		"ace534368 ace534369 ace534373 ace534374 ace536351 ace536352 ace536353 ace536354 ace536355 ace536356 ace536357 ace536358 " +
		"ace536359 ace53635a ace53635b ace53635c ace53635d ace53635e ace53635f ace536360 ace5363b4 ace5363b5 ad5a0db00"
)

// The columns that a certificate and its trust have.
const (
	nssID              = "id"
	nssClass           = "a0"
	nssToken           = "a1"
	nssPrivate         = "a2"
	nssLabel           = "a3"
	nssValue           = "a11"
	nssCertificateType = "a80"
	nssIssuer          = "a81"
	nssSerial          = "a82"
	nssSubject         = "a101"
	nssKeyID           = "a102"
	nssTrustServers    = "ace536358"
	nssTrustClients    = "ace536359"
	nssTrustCode       = "ace53635a"
	nssTrustMail       = "ace53635b"
	nssStepUp          = "ace536360"
	nssSHA1            = "ace5363b4"
	nssMD5             = "ace5363b5"
)

// installForNSS writes the agent's database, and links it into those of the homes.
func installForNSS(dir, cas string, homes []string) bool {
	ok := put(filepath.Join(dir, "cert9.db"), string(nssCertificates(cas)))
	for _, home := range homes {
		// One home that can't be written must not have every start try again.
		_ = linkNSS(home, dir)
	}
	return ok
}

// homesIn returns the homes of root and of the people in a passwd file, and what those of new users are copied from.
func homesIn(passwd string) []string {
	const firstPerson, nobody = 1000, 65534
	homes := []string{"/etc/skel"}
	for line := range strings.Lines(passwd) {
		fields := strings.Split(strings.TrimSpace(line), ":")
		if len(fields) != 7 || fields[5] == "/" {
			continue
		}
		uid, _ := strconv.Atoi(fields[2])
		if uid == 0 || uid >= firstPerson && uid != nobody || strings.HasPrefix(fields[5], "/home/") {
			homes = append(homes, fields[5])
		}
	}
	return homes
}

// linkNSS has a home's database load the one in shared. It makes an empty one if there is none, and follows no link out of the home.
func linkNSS(home, shared string) error {
	root, err := os.OpenRoot(home)
	if err != nil {
		return err
	}
	defer root.Close()
	dir := homeNSSDir
	if !existsIn(root, homeNSSDir) && existsIn(root, newerHomeNSSDir) {
		dir = newerHomeNSSDir
	}
	// Each is made only if it is missing, and a directory has no content.
	for _, file := range []struct {
		path    string
		content []byte
	}{
		{filepath.Dir(dir), nil}, {dir, nil},
		{dir + "/cert9.db", nssTable("nssPublic", nil)}, {dir + "/key4.db", nssTable("nssPrivate", nil)}, {dir + "/pkcs11.txt", []byte{}},
	} {
		if err := createForOwner(root, file.path, file.content); err != nil {
			return err
		}
	}
	path := dir + "/pkcs11.txt"
	if info, err := root.Stat(path); err != nil || !info.Mode().IsRegular() {
		return err
	}
	modules, err := root.ReadFile(path)
	if err != nil || strings.Contains(string(modules), nssModuleName) {
		return err
	}
	const module = "%s\nlibrary=libsoftokn3.so\n%sparameters=configdir='sql:%s' flags=readOnly,noKeyDB tokenDescription='Warren'\n\n"
	return root.WriteFile(path, fmt.Appendf(nil, module, modules, nssModuleName, shared), 0o600)
}

func existsIn(root *os.Root, path string) bool {
	_, err := root.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

// createForOwner makes a missing file, or with nil content a directory, that belongs to the root's owner.
func createForOwner(root *os.Root, path string, content []byte) error {
	if existsIn(root, path) {
		return nil
	}
	info, err := root.Stat(".")
	if err != nil {
		return err
	}
	if content == nil {
		err = root.Mkdir(path, 0o700)
	} else {
		err = root.WriteFile(path, content, 0o600)
	}
	if err != nil {
		// Half a database would stay for good.
		_ = root.Remove(path)
		return err
	}
	owner := info.Sys().(*syscall.Stat_t)
	return root.Lchown(path, int(owner.Uid), int(owner.Gid))
}

// nssCertificates returns a database that trusts the CAs in a bundle for servers: as many of the first as fit in it.
func nssCertificates(bundle string) []byte {
	var objects []map[string]any
	file := nssTable("nssPublic", nil)
	for block, rest := pem.Decode([]byte(bundle)); block != nil; block, rest = pem.Decode(rest) {
		objects = append(objects, nssObjects(block.Bytes, int32(len(objects)+1))...)
		larger := nssTable("nssPublic", objects)
		if larger == nil {
			break
		}
		file = larger
	}
	return file
}

// nssObjects returns a certificate's row and that of its trust, numbered from id, or none if it is malformed.
func nssObjects(der []byte, id int32) []map[string]any {
	var parsed struct {
		Signed struct {
			Version                                      int `asn1:"optional,explicit,tag:0"`
			Serial, Algorithm, Issuer, Validity, Subject asn1.RawValue
		}
	}
	if _, err := asn1.Unmarshal(der, &parsed); err != nil {
		return nil
	}
	const certificateClass, trustClass, x509, trustedIssuer, mustVerify = 1, 0xce534353, 0, 0xce534352, 0xce534353
	number := func(n uint32) []byte { return binary.BigEndian.AppendUint32(nil, n) }
	yes, no := []byte{1}, []byte{0}
	label := fmt.Appendf(nil, "ca-%d", id/2+1)
	issuer, serial := parsed.Signed.Issuer.FullBytes, parsed.Signed.Serial.FullBytes
	// The format fixes these two sums.
	sha1Sum, md5Sum := sha1.Sum(der), md5.Sum(der)
	return []map[string]any{{
		nssID: id, nssClass: number(certificateClass), nssToken: yes, nssPrivate: no, nssLabel: label, nssIssuer: issuer, nssSerial: serial,
		nssValue: der, nssCertificateType: number(x509), nssSubject: parsed.Signed.Subject.FullBytes, nssKeyID: sha1Sum[:],
	}, {
		nssID: id + 1, nssClass: number(trustClass), nssToken: yes, nssPrivate: no, nssLabel: label, nssIssuer: issuer, nssSerial: serial,
		nssTrustServers: number(trustedIssuer), nssTrustClients: number(mustVerify), nssTrustCode: number(mustVerify),
		nssTrustMail: number(mustVerify), nssStepUp: no, nssSHA1: sha1Sum[:], nssMD5: md5Sum[:],
	}}
}

// nssTable returns a database of objects, or nil if they are too many.
func nssTable(name string, objects []map[string]any) []byte {
	columns := strings.Fields(nssColumns)
	rows := make([][]any, len(objects))
	for i, object := range objects {
		for _, column := range columns {
			rows[i] = append(rows[i], object[column])
		}
	}
	file, _ := sqliteFile(name, fmt.Sprintf("CREATE TABLE %s (%s)", name, strings.Join(columns, ", ")), rows)
	return file
}
