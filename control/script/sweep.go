package script

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/placement"
)

const (
	sweepEvery = 30 * time.Second
	// A sweep that leaves something undone is repeated sooner.
	retryEvery = 2 * time.Second
	// verifyEvery is how often the states are read whole, as they are at each start.
	verifyEvery = 24 * time.Hour
	// strayLife is how long a file that no record names may still be on its way to one.
	strayLife = 10 * time.Minute
)

func (s *Service) stir() {
	select {
	case s.stirred <- struct{}{}:
	default:
	}
}

func (s *Service) keepSweeping() {
	for _, i := range s.catalog.Interpreters() {
		if busy(i) {
			s.kick(i.ID)
		}
	}
	var verified time.Time
	for {
		wait := retryEvery
		if empty := len(s.store.ids()) == 0 && len(s.catalog.Interpreters()) == 0; empty || s.catalog.Sync(s.ctx) == nil {
			verify := time.Since(verified) > verifyEvery
			if verify {
				verified = time.Now()
			}
			if s.sweep(verify) {
				wait = sweepEvery
			}
		}
		select {
		case <-time.After(wait):
		case <-s.stirred:
			select {
			case <-time.After(retryEvery / 10):
			case <-s.ctx.Done():
			}
		case <-s.ctx.Done():
			return
		}
	}
}

// sweep does what no request asks for: it keeps copies, takes over, expires and collects. It reports whether it is done.
func (s *Service) sweep(verify bool) (done bool) {
	storage := placement.StorageAmong(s.Cluster.Nodes())
	done = true
	for _, i := range s.catalog.Interpreters() {
		if s.ctx.Err() != nil {
			return false
		}
		var err error
		switch holds := slices.Contains(i.Holders, s.self); {
		case i.Node != s.self && !storage.Lasting[i.Node] && s.heir(i, storage) == s.self:
			err = s.adopt(s.ctx, i)
		case i.RestoredFromBackup:
		case i.Node == s.self && s.expired(i):
			err = s.expire(i.ID)
		case holds && (verify || !s.store.has(i.ID, i.State)):
			if err = s.mend(i); err != nil || i.Node != s.self {
				break
			}
			fallthrough
		case i.Node == s.self:
			err = errors.Join(s.measure(i), s.replenish(i, storage))
		}
		done = done && (err == nil || errors.Is(err, errLost))
	}
	s.collect()
	return done
}

// heir names the node that takes an interpreter over.
func (s *Service) heir(i catalog.Interpreter, storage placement.Storage) string {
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

// mend replaces this node's copy if it is bad, or else takes back its claim to one.
func (s *Service) mend(i catalog.Interpreter) error {
	err := s.ensure(s.ctx, i)
	if errors.Is(err, errLost) && i.Node == s.self && s.newest(i) != i.State {
		return s.actHere(s.ctx, i.ID, Order{})
	} else if errors.Is(err, errLost) && len(i.Holders) > 1 {
		return errors.Join(err, s.editHolders(i, func(holders []string) []string {
			return slices.DeleteFunc(holders, func(node string) bool { return node == s.self })
		}))
	}
	if errors.Is(err, warren.ErrUnavailable) {
		// The next sweep then sees that it is missing.
		s.store.dropIfDamaged(i.ID, i.State)
	}
	return err
}

var errShort = errors.New("too few nodes could take a copy")

// replenish brings the number of copies to what it should be.
func (s *Service) replenish(i catalog.Interpreter, storage placement.Storage) error {
	copies, counted := s.catalog.Replicas(false), storage.Counted(i.Holders)
	if len(counted) > copies {
		return s.editHolders(i, func(holders []string) []string {
			return slices.DeleteFunc(holders, func(node string) bool { return storage.Surplus(node, i.ID, s.self, i.Holders, copies) })
		})
	} else if len(counted) >= min(copies, len(storage.Lasting)) {
		return nil
	}
	if !slices.ContainsFunc(storage.Able, func(node string) bool { return !slices.Contains(i.Holders, node) }) {
		return errShort
	} else if err := s.ensure(s.ctx, i); err != nil {
		return err
	}
	now := s.spread(s.ctx, wanted{ID: i.ID, Ref: i.State}, slices.Clone(i.Holders))
	if len(now) == len(i.Holders) {
		return errShort
	}
	return s.editHolders(i, func(holders []string) []string { return with(holders, now[len(i.Holders):]...) })
}

// editHolders does nothing if the state has been replaced.
func (s *Service) editHolders(seen catalog.Interpreter, edit func([]string) []string) error {
	_, err := s.catalog.UpdateInterpreter(s.ctx, seen.ID, func(i *catalog.Interpreter) error {
		if i.State == seen.State && i.Node == seen.Node {
			i.Holders = edit(i.Holders)
		}
		return nil
	})
	return err
}

func with(nodes []string, more ...string) []string {
	for _, node := range more {
		if !slices.Contains(nodes, node) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// collect removes the files that a crash, or a change that this node missed, has left.
func (s *Service) collect() {
	for _, id := range s.store.ids() {
		if slices.Contains(s.stranded, id) {
			continue
		}
		// The files come first, since the record can only be newer than they are.
		files := s.store.files(id)
		i, _ := s.catalog.Interpreter(id)
		for _, f := range files {
			// What this process has staged, it removes itself.
			needed := i.RestoredFromBackup || f.ref.Seq == 0 && f.written.After(s.began) || f.ref == i.State && (slices.Contains(i.Holders, s.self) || i.Node == s.self)
			if outdated := f.ref.Seq > 0 && f.ref.Seq < i.State.Seq; !needed && (outdated || time.Since(f.written) > strayLife) {
				_ = os.Remove(f.path)
			}
		}
		dir := filepath.Join(s.store.dir, id)
		if info, err := os.Stat(dir); err == nil && i.ID == "" && time.Since(info.ModTime()) > strayLife {
			_ = os.Remove(dir)
		}
	}
}
