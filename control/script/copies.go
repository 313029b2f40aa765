package script

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/cluster/placement"
)

const (
	callPut = "interpreter-put/1"
	callGet = "interpreter-get/1"
)

// parcel is a state on its way between nodes.
type parcel struct {
	ID   string           `json:"id"`
	Ref  catalog.StateRef `json:"ref"`
	File []byte           `json:"file,omitempty"`
}

func (s *Service) putForPeer(_ context.Context, p parcel) (struct{}, error) {
	if uuid.Validate(p.ID) != nil || digest(p.File) != p.Ref.Digest {
		return struct{}{}, errDamaged
	}
	if err := s.catalog.Room(); err != nil {
		return struct{}{}, err
	}
	return struct{}{}, s.store.write(p.ID, p.Ref, p.File)
}

func (s *Service) getForPeer(_ context.Context, p parcel) ([]byte, error) {
	file, err := s.store.read(p.ID, p.Ref)
	if err != nil {
		return nil, warren.Errorf(warren.ErrNotFound, "%v", err)
	}
	return file, nil
}

// keep writes a state here and on enough other nodes, and returns those that have it.
func (s *Service) keep(ctx context.Context, i catalog.Interpreter, next *saved) (ref catalog.StateRef, holders []string, err error) {
	file, err := next.encode()
	if err != nil {
		return ref, nil, err
	}
	ref = catalog.StateRef{Seq: i.State.Seq + 1, Digest: digest(file)}
	if err := s.store.write(i.ID, ref, file); err != nil {
		return ref, nil, err
	}
	return ref, s.spread(ctx, parcel{i.ID, ref, file}, []string{s.self}), nil
}

// spread sends a state to nodes until there are enough holders, or no more to try.
func (s *Service) spread(ctx context.Context, p parcel, holders []string) []string {
	if !s.catalog.Clustered() {
		return holders
	}
	keepers := placement.KeepersAmong(s.Cluster.Nodes())
	for _, node := range placement.Order(p.ID, keepers.Able) {
		if len(keepers.Counted(holders)) >= s.catalog.Replicas(false) {
			break
		} else if slices.Contains(holders, node) {
			continue
		}
		// A node that has just gone must not hold a step up for long.
		ctx, cancel := context.WithTimeout(ctx, 3*time.Second+time.Duration(len(p.File)>>20)*time.Second)
		if _, err := peer.Call[struct{}](ctx, s.Cluster.Calls, node, callPut, p); err == nil {
			holders = append(holders, node)
		}
		cancel()
	}
	return holders
}

var errLost = errors.New("no node has a good copy of its state")

// obtain returns the record's state from any node that has it. It mends this node's copy, if that is meant to have one.
func (s *Service) obtain(ctx context.Context, i catalog.Interpreter) ([]byte, error) {
	file, own := s.store.read(i.ID, i.State)
	if own == nil {
		return file, nil
	}
	var silent string
	for _, node := range i.Holders {
		if member := s.catalog.Member(node); node == s.self || member.Name == "" || member.Removed {
			continue
		} else if !s.Cluster.Answers(node) {
			silent = node
			continue
		}
		bounded, cancel := context.WithTimeout(ctx, time.Minute)
		file, err := peer.Call[[]byte](bounded, s.Cluster.Calls, node, callGet, parcel{ID: i.ID, Ref: i.State})
		if cancel(); err != nil || digest(file) != i.State.Digest {
			if err != nil && !errors.Is(err, warren.ErrNotFound) {
				silent = node
			}
			continue
		}
		if slices.Contains(i.Holders, s.self) {
			// The next sweep tries again.
			_ = s.store.write(i.ID, i.State, file)
		}
		return file, nil
	}
	if silent != "" {
		return nil, warren.Errorf(warren.ErrUnavailable, "node %s, which has the state of interpreter %q, doesn't answer", silent, i.Name)
	}
	why := "it is missing"
	if errors.Is(own, errDamaged) {
		why = own.Error()
	}
	return nil, warren.Errorf(warren.ErrConflict, "interpreter %q is refused, because %w: %s; delete it", i.Name, errLost, why)
}

// load returns a record and its state, although a step may replace the one between the reading of the two.
func (s *Service) load(ctx context.Context, id string) (catalog.Interpreter, *saved, error) {
	for {
		i, err := s.catalog.Interpreter(id)
		if err != nil {
			return i, nil, err
		}
		file, err := s.obtain(ctx, i)
		if err == nil {
			current, err := decode(file)
			return i, current, err
		}
		behind := s.catalog.Sync(ctx)
		if now, _ := s.catalog.Interpreter(id); now.Revision == i.Revision {
			return i, nil, cmp.Or(behind, err)
		}
	}
}
