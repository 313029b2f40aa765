package peer

import (
	"errors"
	"fmt"
	"path/filepath"
	"time"
)

const rosterFile = "roster.json"

// ErrRemoved is what a node hears from the cluster that it has been removed from.
var ErrRemoved = errors.New("this node has been removed from its cluster; to use the machine again, start it with an empty --data-dir")

// Roster is the catalog's list of nodes. A node keeps it apart from the catalog,
// since it has to reach the others before it can trust its own copy of that.
type Roster struct {
	Version int `json:"version"`
	// Index is the catalog's. The roster with the higher one wins.
	Index   uint64            `json:"index"`
	Members map[string]Member `json:"members"`
}

// Member is one node on a roster.
type Member struct {
	Key     string `json:"key"`
	Address string `json:"address"`
	Removed bool   `json:"removed,omitempty"`
}

// LoadRoster returns the one in dir, or a zero one.
func LoadRoster(dir string) (r Roster, err error) {
	err = load(filepath.Join(dir, rosterFile), &r)
	return r, err
}

// Save puts the roster in dir.
func (r Roster) Save(dir string) error {
	r.Version = formatVersion
	return save(filepath.Join(dir, rosterFile), r)
}

// admit is needed besides the CA, since a removed node still has the CA's key.
func (r Roster) admit(name, key string) error {
	switch m := r.Members[name]; {
	case m.Key != key:
		return fmt.Errorf("node %q is not on the roster with that key", name)
	case m.Removed:
		return ErrRemoved
	}
	return nil
}

// Roster returns the newest that the node has seen. It must not be edited.
func (n *Network) Roster() Roster {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.roster
}

// Learn takes a roster if it is newer, ends the connections that it no longer allows, and says whether it did.
func (n *Network) Learn(r Roster) bool {
	n.mu.Lock()
	old := n.roster
	if r.Index <= old.Index {
		n.mu.Unlock()
		return false
	}
	n.roster = r
	n.mu.Unlock()
	for name, m := range old.Members {
		if !m.Removed && r.admit(name, m.Key) != nil {
			// It may be waiting to hear that its removal went through.
			time.AfterFunc(time.Second, func() { n.Drop(name) })
		}
	}
	return true
}
