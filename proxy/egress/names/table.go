// Package names is a guest's DNS. It gives each name an address that stands for it,
// and looks nothing up, so a connection has a name and a query leaks nothing.
//
// It is implementation, and no part of Warren's Go API.
package names

import (
	"container/list"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"strings"
	"sync"

	"github.com/warren-sandbox/warren/proxy/egress/policy"
)

const (
	// header opens a table's file. Each later line is an address and a name, and
	// replaces any earlier line with either.
	header = "warren names 1\n"
	// Capacity is how many names a table holds. The one unused for longest gives way.
	Capacity = 4096
)

// Range has the addresses. It is set aside for benchmarks, so no real host has one.
var Range = netip.MustParsePrefix("198.18.0.0/15")

type pair struct {
	name string
	addr netip.Addr
}

// Table is one guest's names. Guests cache answers, so it is kept in a file, which
// goes wherever the guest's memory does. It is safe for concurrent use.
type Table struct {
	path string

	mu     sync.Mutex
	byName map[string]*list.Element
	byAddr map[netip.Addr]*list.Element
	// order has the pairs, the last used first.
	order list.List
	// last is the newest address. They are given in turn, so one comes back as late as can be.
	last netip.Addr
	// lines counts those in the file, and is zero if that must be written afresh.
	lines int
	err   error
}

// Open returns the table in a file, which need not exist. It is read when first needed.
func Open(path string) *Table { return &Table{path: path} }

func (t *Table) load() error {
	if t.byName != nil {
		return t.err
	}
	data, err := os.ReadFile(t.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	t.byName = map[string]*list.Element{}
	t.byAddr = map[netip.Addr]*list.Element{}
	t.last = Range.Addr()
	rest, ok := strings.CutPrefix(string(data), header)
	if first, _, whole := strings.Cut(rest, "\n"); !ok && whole && strings.HasPrefix(first, "warren names ") {
		t.err = fmt.Errorf("%s is from a later release", t.path)
		return t.err
	}
	for line := range strings.Lines(rest) {
		line, whole := strings.CutSuffix(line, "\n")
		address, name, _ := strings.Cut(line, " ")
		addr, _ := netip.ParseAddr(address)
		if name, ok := policy.Name(name); ok && whole && Range.Contains(addr) {
			t.add(pair{name, addr})
		}
	}
	return nil
}

func (t *Table) add(p pair) {
	t.drop(t.byName[p.name])
	t.drop(t.byAddr[p.addr])
	e := t.order.PushFront(p)
	t.byName[p.name] = e
	t.byAddr[p.addr] = e
	t.last = p.addr
}

func (t *Table) drop(e *list.Element) {
	if e != nil {
		p := t.order.Remove(e).(pair)
		delete(t.byName, p.name)
		delete(t.byAddr, p.addr)
	}
}

// Address returns the address that stands for a name, and whether it is a new one.
func (t *Table) Address(name string) (_ netip.Addr, fresh bool, _ error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.load(); err != nil {
		return netip.Addr{}, false, err
	}
	if e := t.byName[name]; e != nil {
		t.order.MoveToFront(e)
		return e.Value.(pair).addr, false, nil
	}
	addr := following(t.last)
	for t.byAddr[addr] != nil {
		addr = following(addr)
	}
	for t.order.Len() >= Capacity {
		t.drop(t.order.Back())
	}
	t.add(pair{name, addr})
	// On a full disk the guest still gets its answer, and the next new name writes them all.
	if err := t.save(); err != nil {
		t.lines = 0
	}
	return addr, true, nil
}

// following returns the next address in Range. It skips those that some programs take for a network's or its broadcast.
func following(addr netip.Addr) netip.Addr {
	for {
		addr = addr.Next()
		if !Range.Contains(addr) {
			addr = Range.Addr()
		}
		if low := binary.BigEndian.Uint32(addr.AsSlice()) & 0xff; low != 0 && low != 0xff {
			return addr
		}
	}
}

// save writes the newest name to the file, or all of them. It syncs nothing: whatever loses the file ends the guest too.
func (t *Table) save() error {
	line := func(e *list.Element) string { return e.Value.(pair).addr.String() + " " + e.Value.(pair).name + "\n" }
	if t.lines == 0 || t.lines >= 2*Capacity {
		text := []byte(header)
		for e := t.order.Back(); e != nil; e = e.Prev() {
			text = append(text, line(e)...)
		}
		if err := os.WriteFile(t.path+".new", text, 0o600); err != nil {
			return err
		}
		t.lines = t.order.Len()
		return os.Rename(t.path+".new", t.path)
	}
	f, err := os.OpenFile(t.path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return err
	}
	t.lines++
	_, err = f.WriteString(line(t.order.Front()))
	return errors.Join(err, f.Close())
}

// Name returns the name that an address stands for.
func (t *Table) Name(addr netip.Addr) (string, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.load(); err != nil {
		return "", false
	}
	e := t.byAddr[addr]
	if e == nil {
		return "", false
	}
	t.order.MoveToFront(e)
	return e.Value.(pair).name, true
}
