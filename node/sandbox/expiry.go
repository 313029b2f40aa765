package sandbox

import (
	"time"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/cluster/catalog"
)

func (b *box) deleteIfOverdue(sb catalog.Sandbox) (wait time.Duration, err error) {
	if !b.m.cfg.Catalog.MayExpire(sb.ID) || sb.StoppedAt == nil || sb.Leaving || sb.Suspended() {
		return untilWoken, nil
	}
	if wait := time.Until(sb.StoppedAt.Add(time.Duration(sb.DeleteAfterStopSeconds) * time.Second)); wait > 0 {
		return wait, nil
	}
	return atOnce, b.commit(sb, func(now *catalog.Sandbox) {
		if now.DeleteAfterStopSeconds == sb.DeleteAfterStopSeconds && !now.Leaving {
			now.Status, now.StoppedAt = warren.SandboxDeleting, nil
		}
	})
}
