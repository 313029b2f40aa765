package vmm

import (
	"context"
	"errors"
	"syscall"
)

// closedPort is one on which no guest listens.
const closedPort = 9

// CheckTap returns once a packet has gone to the guest's kernel, and its answer has come back.
func (m *Machine) CheckTap(ctx context.Context) error {
	conn, err := m.network.DialGuest(ctx, closedPort)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return nil
	}
	if err != nil {
		return err
	}
	return conn.Close()
}
