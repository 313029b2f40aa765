package flatten

import (
	"archive/tar"
	"encoding/binary"
	"fmt"
	"strings"
)

const (
	paxXattr   = "SCHILY.xattr."
	capability = "security.capability"
	accessACL  = "system.posix_acl_access"
	defaultACL = "system.posix_acl_default"
)

// readXattrs returns the extended attributes that a runtime would set. Those
// under "trusted." are left out: they would steer the guest's overlay.
func readXattrs(h *tar.Header) (map[string]string, error) {
	var xattrs map[string]string
	for key, value := range h.PAXRecords {
		name, ok := strings.CutPrefix(key, paxXattr)
		if !ok {
			continue
		}
		switch space, rest, _ := strings.Cut(name, "."); {
		case name == accessACL || name == defaultACL:
			if !validACL(value) {
				return nil, fmt.Errorf("attribute %s is malformed", name)
			}
		case space != "user" && space != "security":
			continue
		case rest == "" || len(name) > maxName:
			return nil, fmt.Errorf("attribute name %.200q is empty or too long", name)
		}
		if xattrs == nil {
			xattrs = map[string]string{}
		}
		xattrs[strings.Clone(name)] = strings.Clone(value)
	}
	return xattrs, nil
}

// allowedXattrs returns the attributes that Linux allows on n's kind of file, as getxattr would.
func (n *inode) allowedXattrs() map[string]string {
	if len(n.xattrs) == 0 {
		return nil
	}
	allowed := map[string]string{}
	for name, value := range n.xattrs {
		keep := true
		switch {
		case name == accessACL:
			// Without a named user or group and a mask, it says no more than the mode.
			keep = n.kind != tar.TypeSymlink && len(value) > aclHeader+3*aclEntry
			value = chmodACL(value, n.mode)
		case name == defaultACL:
			keep = n.kind == tar.TypeDir && len(value) > aclHeader
		case strings.HasPrefix(name, "user."):
			keep = n.kind == tar.TypeReg || n.kind == tar.TypeDir
		}
		if keep {
			allowed[name] = value
		}
	}
	return allowed
}

// ext4Xattrs returns those as PAX records, in the form in which ext4 stores them.
func ext4Xattrs(n *inode) map[string]string {
	if len(n.xattrs) == 0 {
		return nil
	}
	records := map[string]string{}
	for name, value := range n.allowedXattrs() {
		if name == accessACL || name == defaultACL {
			value = ext4ACL(value)
		}
		records[paxXattr+name] = value
	}
	return records
}

// In a tar, an ACL is a version and then entries of a tag, permissions and an id.
const (
	aclHeader = 4
	aclEntry  = 8

	aclOwner, aclUser, aclOwningGroup, aclGroup, aclMask, aclOther = 1, 2, 4, 8, 16, 32
)

func validACL(acl string) bool {
	if !strings.HasPrefix(acl, "\x02\x00\x00\x00") || len(acl)%aclEntry != aclHeader {
		return false
	}
	var seen, last uint16
	for e := []byte(acl[aclHeader:]); len(e) > 0; e = e[aclEntry:] {
		tag := binary.LittleEndian.Uint16(e)
		repeats := tag == aclUser || tag == aclGroup
		if tag&(tag-1) != 0 || tag > aclOther || tag < last || tag == last && !repeats {
			return false
		}
		seen |= tag
		last = tag
	}
	const required = aclOwner | aclOwningGroup | aclOther
	return seen == 0 || seen == required || seen&(required|aclMask) == required|aclMask
}

// chmodACL gives a valid ACL the permissions of a mode, as chmod does.
func chmodACL(acl string, mode uint16) string {
	changed := []byte(acl)
	for e := changed[aclHeader:]; len(e) > 0; e = e[aclEntry:] {
		tag := binary.LittleEndian.Uint16(e)
		if shift, ok := map[uint16]int{aclOwner: 6, aclMask: 3, aclOther: 0}[tag]; ok {
			binary.LittleEndian.PutUint16(e[2:], mode>>shift&7)
		}
	}
	return string(changed)
}

// ext4ACL converts a valid ACL to ext4's form, in which only named entries have an id.
func ext4ACL(acl string) string {
	disk := []byte{1, 0, 0, 0}
	for e := []byte(acl[aclHeader:]); len(e) > 0; e = e[aclEntry:] {
		if tag := binary.LittleEndian.Uint16(e); tag == aclUser || tag == aclGroup {
			disk = append(disk, e[:aclEntry]...)
		} else {
			disk = append(disk, e[:4]...)
		}
	}
	return string(disk)
}
