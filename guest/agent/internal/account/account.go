// Package account finds who a run configuration's user is, as container runtimes do.
package account

import (
	"cmp"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/warren-sandbox/warren/guest/wire"
)

// Account is a user and its groups.
type Account struct {
	// Name is empty for a uid that /etc/passwd lacks.
	Name string
	Home string
	// Shell is empty if /etc/passwd names none.
	Shell    string
	UID, GID uint32
	Groups   []uint32
}

// Find resolves "user" or "user:group", each a name or a number. Empty is root.
func Find(spec string) (Account, error) {
	return find(spec, table("/etc/passwd"), table("/etc/group"))
}

// Root reports whether spec is sure to mean root, with no file to read.
func Root(spec string) bool { return spec == "" || spec == "0" || spec == "root" }

func find(spec string, users, groups [][]string) (Account, error) {
	user, group, _ := strings.Cut(spec, ":")
	if user == "" {
		user = "0"
	}
	a := Account{Home: "/"}
	row := lookUp(users, user, 6)
	uid, numeric := number(user)
	switch {
	case row != nil:
		a.Name, a.Home = row[0], row[5]
		a.Shell = strings.Join(row[6:], ":")
		a.UID, _ = number(row[2])
		a.GID, _ = number(row[3])
	case numeric:
		a.UID = uid
	case user != "root":
		return a, wire.Errorf(wire.CodeInvalid, "the sandbox has no user %q in /etc/passwd; add it, or give a numeric uid", user)
	}
	if row == nil && a.UID == 0 {
		a.Name = "root"
	}
	if group == "" {
		a.Groups = []uint32{a.GID}
		for _, row := range groups {
			if len(row) < 4 || a.Name == "" || !slices.Contains(strings.Split(row[3], ","), a.Name) {
				continue
			}
			if gid, ok := number(row[2]); ok && !slices.Contains(a.Groups, gid) {
				a.Groups = append(a.Groups, gid)
			}
		}
		return a, nil
	}
	gid, numeric := number(group)
	if row := lookUp(groups, group, 3); row != nil {
		gid, _ = number(row[2])
	} else if !numeric && group != "root" {
		return a, wire.Errorf(wire.CodeInvalid, "the sandbox has no group %q in /etc/group; add it, or give a numeric gid", group)
	}
	a.GID = gid
	a.Groups = []uint32{gid}
	return a, nil
}

// lookUp finds a row by its id if key is a number, and otherwise by its name.
func lookUp(rows [][]string, key string, fields int) []string {
	want, numeric := number(key)
	for _, row := range rows {
		if len(row) < fields {
			continue
		}
		if id, ok := number(row[2]); ok && (numeric && id == want || !numeric && row[0] == key) {
			return row
		}
	}
	return nil
}

func number(s string) (uint32, bool) {
	n, err := strconv.ParseUint(s, 10, 32)
	// To the kernel, the highest id means "leave it as it is".
	return uint32(n), err == nil && n != 1<<32-1
}

// table reads a file of colon-separated rows. One that can't be read has none.
func table(path string) [][]string {
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	data, _ := io.ReadAll(io.LimitReader(f, 4<<20))
	var rows [][]string
	for line := range strings.Lines(string(data)) {
		rows = append(rows, strings.Split(strings.TrimSpace(line), ":"))
	}
	return rows
}

// Locate returns the absolute path of a place.
func (a Account) Locate(p wire.Place) string {
	home := cmp.Or(a.Home, "/")
	switch {
	case p.Path == "":
		return cmp.Or(p.Run.WorkDir, home)
	case strings.HasPrefix(p.Path, "/"):
		return p.Path
	case p.Path == "~", strings.HasPrefix(p.Path, "~/"):
		return filepath.Join(home, p.Path[1:])
	}
	return filepath.Join(home, p.Path)
}

// Names holds the names of users and groups, as they were when it was made.
type Names struct{ users, groups [][]string }

// ReadNames reads them.
func ReadNames() Names { return Names{table("/etc/passwd"), table("/etc/group")} }

// User returns the name of a uid, or its number if it has none.
func (n Names) User(uid uint32) string { return nameIn(n.users, uid) }

// Group is [Names.User] for a gid.
func (n Names) Group(gid uint32) string { return nameIn(n.groups, gid) }

func nameIn(rows [][]string, id uint32) string {
	number := strconv.FormatUint(uint64(id), 10)
	if row := lookUp(rows, number, 3); row != nil {
		return row[0]
	}
	return number
}
