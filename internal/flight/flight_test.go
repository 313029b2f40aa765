package flight_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren-sandbox/warren/internal/flight"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestWorkIsSharedAndLastsAsLongAsAnyoneWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			g             flight.Group[int]
			runs, cleaned int
		)
		work := func(ctx context.Context, report func(string)) (int, error) {
			runs++
			report("under way")
			select {
			case <-time.After(time.Minute):
				return runs, nil
			case <-ctx.Done():
				time.Sleep(time.Second)
				cleaned++
				return 0, context.Cause(ctx)
			}
		}
		leave := func() {
			brief, cancel := context.WithTimeout(t.Context(), 10*time.Second)
			defer cancel()
			if _, err := g.Do(brief, "key", nil, work); err == nil {
				t.Error("a caller that left got a result")
			}
		}

		go leave()
		time.Sleep(time.Second)
		var heard string
		got, err := g.Do(t.Context(), "key", func(news string) { heard = news }, work)
		testenv.Must(t, err)
		testenv.Equal(t, "after the first caller left", []any{got, cleaned, heard}, []any{1, 0, "under way"})

		leave()
		testenv.Equal(t, "clean-ups when the last caller returns", cleaned, 1)

		// This caller comes while a cancelled run is still cleaning up.
		go leave()
		time.Sleep(10500 * time.Millisecond)
		got, err = g.Do(t.Context(), "key", nil, work)
		testenv.Must(t, err)
		testenv.Equal(t, "the run that it got", got, 4)
	})
}
