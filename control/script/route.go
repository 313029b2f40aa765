package script

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/peer"
)

const callAct = "interpreter-act/1"

type actRequest struct {
	ID    string `json:"id"`
	Order Order  `json:"order"`
}

// actForPeer returns the catalog's index from after the step.
func (s *Service) actForPeer(ctx context.Context, req actRequest) (uint64, error) {
	err := s.actHere(ctx, req.ID, req.Order)
	return s.catalog.Index(), err
}

func (s *Service) actHere(ctx context.Context, id string, order Order) error {
	r := s.hold(id)
	defer s.release(r)
	return r.inTurn(ctx, func() error { return s.advance(r, order) })
}

// Act has an interpreter's owner take one step for an order. This node takes over from one that can't.
func (s *Service) Act(ctx context.Context, id string, order Order) error {
	silent := ""
	for tries := 3; ; tries-- {
		i, err := s.catalog.Interpreter(id)
		if err != nil {
			return err
		}
		switch {
		case i.Node == s.self:
			err = s.actHere(ctx, id, order)
		case i.Node == silent || !s.Cluster.Answers(i.Node):
			if err = s.adopt(ctx, i); err == nil {
				err = s.actHere(ctx, id, order)
			}
		default:
			err = s.actThere(ctx, i.Node, actRequest{id, order})
		}
		if _, unreached := errors.AsType[peer.Unreached](err); unreached {
			silent = i.Node
		} else if !errors.Is(err, warren.ErrUnavailable) || s.catalog.Sync(ctx) != nil {
			return err
		} else if now, _ := s.catalog.Interpreter(id); now.Node == i.Node {
			return err
		}
		if tries == 0 {
			return err
		}
	}
}

func (s *Service) actThere(ctx context.Context, node string, req actRequest) error {
	index, err := peer.Call[uint64](ctx, s.Cluster.Calls, node, callAct, req)
	if err == nil {
		err = s.catalog.WaitForIndex(ctx, index)
	} else if !errors.Is(err, peer.ErrNoAnswer) {
		return err
	}
	if err != nil {
		// This has no class, so that it isn't sent again.
		return fmt.Errorf("the request may or may not have had its effect, so look at the interpreter's evaluation: %s", err.Error())
	}
	return nil
}

// adopt makes this node an interpreter's owner. An owner that is making calls for it keeps it until that node is lost.
func (s *Service) adopt(ctx context.Context, seen catalog.Interpreter) error {
	owner := s.catalog.Member(seen.Node)
	switch {
	case owner.PendingRejoin():
		return warren.Errorf(warren.ErrUnavailable,
			"node %s, which owns interpreter %q, has not joined since the catalog was restored; have it join, or remove it",
			seen.Node, seen.Name)
	case owner.Present() && len(seen.Started) > 0:
		return warren.Errorf(warren.ErrUnavailable,
			"node %s is making calls for interpreter %q, and doesn't answer; another takes over once it is lost", seen.Node, seen.Name)
	}
	if err := s.workers.Ready(); err != nil {
		return err
	}
	err := s.ensure(ctx, seen)
	// A restored catalog may name an older state than the nodes have.
	if err != nil && (!seen.RestoredFromBackup || !errors.Is(err, errLost)) {
		return err
	}
	_, err = s.catalog.UpdateInterpreter(ctx, seen.ID, func(i *catalog.Interpreter) error {
		if i.Node == s.self {
			return nil
		} else if i.Node != seen.Node || i.State != seen.State || len(i.Started) != len(seen.Started) {
			return errMoved
		}
		i.Node = s.self
		if !slices.Contains(i.Holders, s.self) {
			i.Holders = append(i.Holders, s.self)
		}
		return nil
	})
	return err
}
