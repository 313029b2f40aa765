package script

import (
	"context"
	"errors"
	"time"

	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/placement"
)

const (
	sweepEvery = 30 * time.Second
	// A sweep that leaves something undone is repeated sooner.
	retryEvery = 2 * time.Second
)

func (s *Service) requestSweep() {
	select {
	case s.sweepDue <- struct{}{}:
	default:
	}
}

func (s *Service) keepSweeping() {
	for _, i := range s.catalog.Interpreters() {
		if busy(i) {
			s.kick(i.ID)
		}
	}
	for {
		wait := retryEvery
		if done := s.sweep(); done {
			wait = sweepEvery
		}
		select {
		case <-time.After(wait):
		case <-s.sweepDue:
			select {
			case <-time.After(retryEvery / 10):
			case <-s.ctx.Done():
			}
		case <-s.ctx.Done():
			return
		}
	}
}

// sweep does the owners' duties that no request asks for: it takes over, expires and measures. It reports whether it is done.
func (s *Service) sweep() (done bool) {
	if len(s.catalog.Interpreters()) == 0 {
		return true
	}
	if err := s.catalog.Sync(s.ctx); err != nil {
		return false
	}
	storage := placement.StorageAmong(s.Cluster.Candidates())
	done = true
	for _, i := range s.catalog.Interpreters() {
		if s.ctx.Err() != nil {
			return false
		}
		var err error
		switch {
		case i.Node != s.self && !storage.Lasting[i.Node] && s.successor(i, storage) == s.self:
			err = s.adopt(s.ctx, i)
		case i.Node != s.self, i.RestoredFromBackup:
		case s.expired(i):
			err = s.expire(i.ID)
		default:
			err = s.measure(i)
		}
		done = done && (err == nil || errors.Is(err, errLost))
	}
	return done
}

// successor names the node that takes an interpreter over.
func (s *Service) successor(i catalog.Interpreter, storage placement.Storage) string {
	for _, node := range placement.Order(i.ID, storage.Counted(i.Holders)) {
		if s.Cluster.Answers(node) {
			return node
		}
	}
	return ""
}

func (s *Service) expired(i catalog.Interpreter) bool {
	due := i.DeleteAfterIdleSeconds > 0 && time.Since(i.UpdatedAt).Seconds() > float64(i.DeleteAfterIdleSeconds)
	return due && len(i.Started) == 0 && s.catalog.MayExpire(i.ID)
}

func (s *Service) expire(id string) error {
	r := s.hold(id)
	defer s.release(r)
	brief, cancel := context.WithTimeout(s.ctx, retryEvery)
	defer cancel()
	return r.inTurn(brief, func() error {
		if i, err := s.catalog.Interpreter(id); err != nil || i.Node != s.self || !s.expired(i) {
			return nil
		}
		return s.catalog.DeleteInterpreter(s.ctx, id)
	})
}
