package script

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"regexp"
	"time"

	"github.com/google/uuid"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/cluster/peer"
	"github.com/warren-sandbox/warren/node/replica"
)

const (
	// callCopy has a node get a state from the one that calls, which it does by callGet.
	callCopy = "interpreter-copy/1"
	callGet  = "interpreter-get/1"
	getWait  = 5 * time.Minute
)

// stateRequest names a state to another node.
type stateRequest struct {
	ID  string           `json:"id"`
	Ref catalog.StateRef `json:"ref"`
	// Summary asks for that alone.
	Summary bool `json:"summary,omitempty"`
}

var hexDigest = regexp.MustCompile(`^[0-9a-f]{64}$`)

// check keeps it from naming any other file.
func (req stateRequest) check() error {
	if uuid.Validate(req.ID) != nil || !hexDigest.MatchString(req.Ref.Digest) {
		return warren.Errorf(warren.ErrInvalid, "that names no state")
	}
	return nil
}

// absent reports whether an error says that a copy is gone for good, and not only that it can't be read now.
func absent(err error) bool { return errors.Is(err, os.ErrNotExist) || errors.Is(err, errDamaged) }

func forPeer(err error) error {
	if absent(err) {
		return warren.Errorf(warren.ErrNotFound, "%v", err)
	}
	return err
}

func (s *Service) copyForPeer(ctx context.Context, req stateRequest) (struct{}, error) {
	if err := req.check(); err != nil {
		return struct{}{}, err
	}
	if err := s.catalog.Room(); err != nil {
		return struct{}{}, err
	}
	return struct{}{}, s.copyFrom(ctx, peer.Caller(ctx), req)
}

func (s *Service) copyFrom(ctx context.Context, node string, req stateRequest) error {
	body, err := peer.Post(ctx, s.Cluster.Calls, node, callGet, req)
	if err != nil {
		return err
	}
	defer body.Close()
	return s.store.receive(req.ID, req.Ref, body)
}

func (s *Service) getForPeer(_ context.Context, req stateRequest, out io.Writer) error {
	if err := req.check(); err != nil {
		return err
	} else if req.Summary {
		summary, err := s.store.summary(req.ID, req.Ref)
		if err != nil {
			return forPeer(err)
		}
		_, err = out.Write(summary)
		return err
	}
	f, err := os.Open(s.store.path(req.ID, req.Ref))
	if err != nil {
		return forPeer(err)
	}
	defer f.Close()
	_, err = io.Copy(out, f)
	return err
}

// kept is a state that is stored, and yet to be committed.
type kept struct {
	ref     catalog.StateRef
	holders []string
	// bytes is what it counts as in its owner's quota.
	bytes int64
}

func (k kept) assignTo(i *catalog.Interpreter) {
	i.State = k.ref
	i.Holders = k.holders
	i.StateBytes = k.bytes
}

// keep writes the state that follows a record's, here and on enough other nodes.
func (s *Service) keep(ctx context.Context, i catalog.Interpreter, next *saved, rule quotaRule) (k kept, err error) {
	if k.ref, err = s.store.finalize(i.ID, i.State.Seq+1, next); err != nil {
		return k, err
	}
	if k.bytes, err = s.charge(i, k.ref, rule); err != nil {
		s.store.remove(i.ID, k.ref)
		return k, err
	}
	k.holders = []string{s.self}
	if s.catalog.Clustered() {
		p := replica.Placement{ID: i.ID, Owner: s.self, Holders: k.holders, Wanted: s.catalog.Replicas(false)}
		added := s.replicator.Spread(ctx, p, func(ctx context.Context, node string) error {
			return s.push(ctx, node, stateRequest{ID: i.ID, Ref: k.ref})
		})
		k.holders = append(k.holders, added...)
	}
	return k, nil
}

// push has a node copy one of this node's states.
func (s *Service) push(ctx context.Context, node string, req stateRequest) error {
	info, err := os.Stat(s.store.path(req.ID, req.Ref))
	if err != nil || node == s.self {
		return err
	}
	// A node that has just gone must not hold a step up for long.
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second+time.Duration(info.Size()>>20)*time.Second)
	defer cancel()
	_, err = peer.Call[struct{}](ctx, s.Cluster.Calls, node, callCopy, req)
	return err
}

var errLost = errors.New("no node has a good copy of its state")

// fromHolders tries the other nodes that have a record's state, since this one's copy failed with own.
func (s *Service) fromHolders(
	ctx context.Context, i catalog.Interpreter, own error, get func(ctx context.Context, node string) error,
) error {
	if _, classed := errors.AsType[*warren.Error](own); classed {
		return own
	}
	var silent string
	for _, node := range i.Holders {
		if member := s.catalog.Member(node); node == s.self || member.Name == "" || member.Removed {
			continue
		} else if !s.Cluster.Answers(node) {
			silent = node
			continue
		}
		bounded, cancel := context.WithTimeout(ctx, getWait)
		err := get(bounded, node)
		cancel()
		if err == nil || errors.Is(err, warren.ErrNoCapacity) {
			return err
		} else if !errors.Is(err, warren.ErrNotFound) && !errors.Is(err, errDamaged) {
			silent = node
		}
	}
	if silent != "" {
		return warren.Errorf(warren.ErrUnavailable, "node %s, which has the state of interpreter %q, doesn't answer", silent, i.Name)
	}
	if !absent(own) {
		return warren.Errorf(warren.ErrUnavailable, "read the state of interpreter %q: %v", i.Name, own)
	}
	why := "it is missing"
	if errors.Is(own, errDamaged) {
		why = own.Error()
	}
	return warren.Errorf(warren.ErrConflict, "interpreter %q is refused, because %w: %s; delete it", i.Name, errLost, why)
}

// obtain lends use the image of a record's state, once this node has a good copy of that.
func (s *Service) obtain(ctx context.Context, i catalog.Interpreter, use func(image *io.SectionReader) error) error {
	f, image, err := s.store.open(i.ID, i.State)
	if err != nil {
		err = s.fromHolders(ctx, i, err, func(ctx context.Context, node string) error {
			return s.copyFrom(ctx, node, stateRequest{ID: i.ID, Ref: i.State})
		})
		if err != nil {
			return err
		}
		f, image, err = s.store.open(i.ID, i.State)
		if err != nil {
			// A step has just replaced it.
			return errMoved
		}
	}
	defer f.Close()
	return use(image)
}

// ensure gives this node a good copy of a record's state.
func (s *Service) ensure(ctx context.Context, i catalog.Interpreter) error {
	return s.obtain(ctx, i, func(*io.SectionReader) error { return nil })
}

// restage returns a record's state as one that is yet to be kept, for the interpreter with that id.
func (s *Service) restage(ctx context.Context, i catalog.Interpreter, current saved, id string) (_ *saved, err error) {
	err = s.obtain(ctx, i, func(image *io.SectionReader) (err error) {
		if current.staged, err = s.store.stage(id); err == nil {
			_, err = io.Copy(current.staged, image)
		}
		return explain(err)
	})
	return &current, err
}

func (s *Service) summary(ctx context.Context, i catalog.Interpreter) (*saved, error) {
	summary, err := s.store.summary(i.ID, i.State)
	if err != nil {
		err = s.fromHolders(ctx, i, err, func(ctx context.Context, node string) error {
			body, err := peer.Post(ctx, s.Cluster.Calls, node, callGet, stateRequest{i.ID, i.State, true})
			if err != nil {
				return err
			}
			defer body.Close()
			summary, err = io.ReadAll(io.LimitReader(body, maxSummary))
			if err == nil && digest(summary) != i.State.Digest {
				return errDamaged
			}
			return err
		})
	}
	if err != nil {
		return nil, err
	}
	return decode(summary)
}

// load returns a record and its summary, although a step may replace the one between the reading of the two.
func (s *Service) load(ctx context.Context, id string) (catalog.Interpreter, *saved, error) {
	for {
		i, err := s.catalog.Interpreter(id)
		if err != nil {
			return i, nil, err
		}
		current, err := s.summary(ctx, i)
		if err == nil {
			return i, current, nil
		}
		behind := s.catalog.Sync(ctx)
		if now, _ := s.catalog.Interpreter(id); now.Revision == i.Revision {
			return i, nil, cmp.Or(behind, err)
		}
	}
}
