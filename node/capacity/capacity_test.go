package capacity_test

import (
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
	"github.com/warren-sandbox/warren/node/capacity"
)

func TestAShapeThatCanNeverFitEvictsNothing(t *testing.T) {
	ledger, err := capacity.New(capacity.Config{Dir: t.TempDir(), MinFreeDisk: 1 << 60})
	testenv.Must(t, err)
	ledger.OnDiskFull(func(int64) bool {
		t.Error("the cache was asked to make room")
		return false
	})
	err = ledger.Admit("huge", warren.Shape{VCPUs: ledger.Host.VCPUs + 1})
	testenv.Fails(t, err, warren.ErrInvalid, "too big")
}
