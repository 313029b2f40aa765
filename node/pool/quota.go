package pool

import (
	"context"
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
)

// usageOf adds up a user's clones, with one more of the snapshot that has the id oneMore.
func (p *Pools) usageOf(user, oneMore string) (sum warren.Usage) {
	for _, s := range p.wanted {
		if s.CreatedBy != user {
			continue
		}
		clones := p.Warm(s.ID)
		if s.ID == oneMore {
			clones++
		}
		sum = sum.Plus(catalog.MachineUsage(s.MemoryShape(), clones))
	}
	return sum
}

// reserve reports whether the quota of a blueprint's owner has room for one more clone, and takes that room.
func (p *Pools) reserve(ctx context.Context, s catalog.Snapshot) bool {
	cat, user := p.cfg.Catalog, s.CreatedBy
	if p.holds[user] == nil {
		p.holds[user] = cat.Hold("pools/"+cat.Self()+"/"+user, user, warren.UsagePools)
	}
	hold := p.holds[user]
	err := hold.Set(ctx, p.usageOf(user, s.ID))
	// The hold may still have the room of a clone that was just taken, which its sandbox now needs.
	return err == nil && !hold.Exceeded()
}

// settle gives back the room of clones that have gone, and ends those that their owner's quota no longer has room for.
func (p *Pools) settle(ctx context.Context) {
	p.settled = time.Now()
	for user, hold := range p.holds {
		for hold.Set(ctx, p.usageOf(user, "")) != nil || hold.Exceeded() {
			if !p.endOneOf(user) {
				break
			}
		}
		if p.usageOf(user, "") == (warren.Usage{}) {
			hold.Release(ctx)
			delete(p.holds, user)
		}
	}
}

// endOneOf ends a clone of the user's largest pool, and reports whether they had one.
func (p *Pools) endOneOf(user string) bool {
	largest := ""
	for _, s := range p.wanted {
		if s.CreatedBy == user && p.Warm(s.ID) > p.Warm(largest) {
			largest = s.ID
		}
	}
	clone := p.Take(largest)
	if clone != nil {
		p.cfg.Log.Info("a warm pool gives way, because its owner's quota is used up", "snapshot", largest, "user", user)
		clone.Discard()
	}
	return clone != nil
}
