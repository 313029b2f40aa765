package peer

import (
	"errors"
	"fmt"
	"maps"
	"net"
)

// Mismatch is why a node turned a connection down: it doesn't speak that version of the protocol.
type Mismatch struct{ Protocol Protocol }

func (m Mismatch) Error() string {
	return fmt.Sprintf("it doesn't speak %s, so its release is too old or too new for this node's; "+
		"upgrade the older of the two", m.Protocol)
}

// explainMismatch goes by the alert's text, since the TLS library has no type for it.
func explainMismatch(err error, p Protocol) error {
	alert, ok := errors.AsType[*net.OpError](err)
	if ok && alert.Op == "remote error" && alert.Err.Error() == "tls: no application protocol" {
		return Mismatch{p}
	}
	return err
}

// noteMismatch takes the outcome of a dial.
func (n *Network) noteMismatch(node string, p Protocol, outcome error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if m, ok := errors.AsType[Mismatch](outcome); ok {
		n.mismatches[node] = m
	} else if n.mismatches[node].Protocol == p {
		delete(n.mismatches, node)
	}
}

// Mismatches has the nodes that turned a protocol down when it was last tried.
func (n *Network) Mismatches() map[string]Mismatch {
	n.mu.Lock()
	defer n.mu.Unlock()
	return maps.Clone(n.mismatches)
}
