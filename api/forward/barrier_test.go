package forward

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

// noQuorum is a cluster whose catalog can't be brought up to date.
type noQuorum struct{ Cluster }

func (noQuorum) Sync(context.Context) error { return warren.ErrUnavailable }

func TestWithoutAQuorumOnlyAChangeIsRefusedAndAReadIsMarkedStale(t *testing.T) {
	type outcome struct {
		Refused bool
		Stale   string
	}
	for need, want := range map[Freshness]outcome{
		Required:         {Refused: true},
		Preferred:        {Stale: "true"},
		PreferredBriefly: {Stale: "true"},
		Unneeded:         {},
	} {
		w := httptest.NewRecorder()
		err := Barrier(w, httptest.NewRequest(http.MethodGet, "/", nil), noQuorum{}, need)
		testenv.Equal(t, fmt.Sprint("freshness ", need), outcome{err != nil, w.Header().Get("X-Warren-Stale")}, want)
	}
}
