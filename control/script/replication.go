package script

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
	"github.com/warren-sandbox/warren/node/replica"
)

// orphanLife is how long a file that no record names may still be on its way to one.
const orphanLife = 10 * time.Minute

// stateKind is the [replica.Kind] of interpreters. Each is one item: the state that its record names.
type stateKind struct {
	*Service
	// scrubbed has the [time.Time] at which each interpreter's state was last read in full, by its id.
	scrubbed sync.Map
}

func (k *stateKind) Recorded() (ids []string) {
	for _, i := range k.catalog.Interpreters() {
		ids = append(ids, i.ID)
	}
	return ids
}

// Local goes by the records too, since a step makes a node a holder without a pass over the interpreter.
func (k *stateKind) Local() []string {
	ids := k.store.ids()
	for _, i := range k.catalog.Interpreters() {
		if k.ownsOrHolds(i) {
			ids = append(ids, i.ID)
		}
	}
	return ids
}

func (s *Service) ownsOrHolds(i catalog.Interpreter) bool {
	return i.Node == s.self || slices.Contains(i.Holders, s.self)
}

func (k *stateKind) Items(id string) []replica.Item {
	i, err := k.catalog.Interpreter(id)
	// A restored record may name an older state than the nodes have, until its owner has caught up.
	if err != nil || i.RestoredFromBackup {
		k.scrubbed.Delete(id)
		return nil
	}
	return []replica.Item{&stateItem{kind: k, record: i}}
}

// Collect removes the files that a crash, or a change that this node missed, has left.
func (k *stateKind) Collect(id string) (left bool) {
	if slices.Contains(k.stranded, id) {
		return false
	}
	// A catalog that is behind may not know that this node holds a state.
	if len(k.garbage(id)) > 0 && k.catalog.Sync(k.ctx) == nil {
		for _, path := range k.garbage(id) {
			_ = os.Remove(path)
		}
	}
	dir := filepath.Join(k.store.dir, id)
	info, err := os.Stat(dir)
	if err != nil {
		return false
	}
	if _, err := k.catalog.Interpreter(id); err != nil && time.Since(info.ModTime()) > orphanLife {
		// Only an empty one goes.
		_ = os.Remove(dir)
	}
	return true
}

// garbage returns the paths of an interpreter's files that are to go now.
func (k *stateKind) garbage(id string) (paths []string) {
	// The files come first, since the record can only be newer than they are.
	files := k.store.files(id)
	i, _ := k.catalog.Interpreter(id)
	if i.RestoredFromBackup {
		return nil
	}
	for _, f := range files {
		// What this process has staged, it removes itself.
		staging := f.ref.Seq == 0 && f.written.After(k.began)
		current := f.ref == i.State && k.ownsOrHolds(i)
		outdated := f.ref.Seq > 0 && f.ref.Seq < i.State.Seq
		if !staging && !current && (outdated || time.Since(f.written) > orphanLife) {
			paths = append(paths, f.path)
		}
	}
	return paths
}

// stateItem is an interpreter's current state. It is a [replica.Pusher], since a step sends its state on before any record names that.
type stateItem struct {
	kind   *stateKind
	record catalog.Interpreter
}

func (s *Service) placementOf(i catalog.Interpreter) replica.Placement {
	return replica.Placement{ID: i.ID, Owner: i.Node, Holders: i.Holders, Wanted: s.catalog.Replicas(false)}
}

func (it *stateItem) Placement() replica.Placement { return it.kind.placementOf(it.record) }

// Verify replaces a bad copy if it can. A file that the node doesn't claim is not its to claim, since the owner records the holders.
func (it *stateItem) Verify(ctx context.Context) (good bool, err error) {
	k, i := it.kind, it.record
	if !slices.Contains(i.Holders, k.self) {
		k.scrubbed.Delete(i.ID)
		return false, nil
	}
	if at, ok := k.scrubbed.Load(i.ID); ok && time.Since(at.(time.Time)) < replica.ScrubEvery && k.store.has(i.ID, i.State) {
		return true, nil
	}
	if k.store.verify(i.ID, i.State) == nil {
		k.scrubbed.Store(i.ID, time.Now())
		return true, nil
	}
	return it.repair(ctx)
}

// repair deals with a copy that the node claims, and that is missing or damaged.
func (it *stateItem) repair(ctx context.Context) (good bool, err error) {
	k, i := it.kind, it.record
	if err := k.catalog.Sync(ctx); err != nil {
		return false, err
	}
	if now, _ := k.catalog.Interpreter(i.ID); now.State != i.State {
		return false, errReplaced
	}
	err = k.ensure(ctx, i)
	switch {
	case err == nil:
		return true, nil
	case errors.Is(err, errLost) && i.Node == k.self && k.newest(i) != i.State:
		// The owner has a newer state, which a step takes up.
		if err := k.actHere(ctx, i.ID, Order{}); err != nil {
			return false, forReplicator(err)
		}
		return false, errReplaced
	case errors.Is(err, errLost) && len(i.Holders) > 1:
		return false, nil
	case errors.Is(err, errLost):
		// The last claim stays, and the file is not read again at each pass.
		k.scrubbed.Store(i.ID, time.Now())
	case errors.Is(err, warren.ErrUnavailable):
		// The next pass then sees that it is missing.
		k.store.dropIfDamaged(i.ID, i.State)
	}
	return false, forReplicator(err)
}

var errReplaced = warren.Errorf(warren.ErrNotFound, "the interpreter's state has been replaced")

// forReplicator keeps the replicator from trying again for a state that no node has.
func forReplicator(err error) error {
	if errors.Is(err, errLost) {
		return warren.Errorf(warren.ErrNotFound, "%v", err)
	}
	return err
}

func (it *stateItem) UpdateHolders(ctx context.Context, edit func(replica.Placement) []string) error {
	k, seen := it.kind, it.record
	if slices.Equal(edit(it.Placement()), seen.Holders) {
		return nil
	}
	updated, err := k.catalog.UpdateInterpreter(ctx, seen.ID, func(i *catalog.Interpreter) error {
		if i.State != seen.State || i.Node != seen.Node {
			return errReplaced
		}
		// Two holders may find at once that the state is lost, and the last claim stays.
		if holders := edit(k.placementOf(*i)); len(holders) > 0 {
			i.Holders = holders
		}
		return nil
	})
	if err != nil {
		return err
	}
	it.record = updated
	return nil
}

func (it *stateItem) Fetch(ctx context.Context) error {
	return forReplicator(it.kind.ensure(ctx, it.record))
}

func (it *stateItem) Push(ctx context.Context, node string) error {
	return it.kind.push(ctx, node, stateRequest{ID: it.record.ID, Ref: it.record.State})
}
