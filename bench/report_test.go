package bench

import (
	"encoding/json"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/internal/testenv"
)

func TestPercentilesAreByRank(t *testing.T) {
	var m Measure
	var samples []float64
	for _, n := range rand.New(rand.NewPCG(1, 0)).Perm(200) {
		samples = append(samples, float64(n+1))
	}
	m.values("many", "ms", samples...)
	m.values("one", "ms", 7)
	testenv.Equal(t, "the series", m.Series, []Series{{"many", "ms", 200, 100.5, 190, 198}, {"one", "ms", 1, 7, 7, 7}})
}

func TestAMissAndAFailureCountAndASkipDoesNot(t *testing.T) {
	met, missed, baseless := Measure{}, Measure{}, Measure{}
	met.atMost("a", 1.2, 1.2, ratio)
	missed.atLeast("b", 3.99, 4, ratio)
	baseless.atLeast("c", math.Inf(1), 4, ratio)
	var verdicts []bool
	for _, m := range []Measure{met, {Skipped: "no peer"}, missed, baseless, {Error: "broken"}} {
		verdicts = append(verdicts, Report{Measures: []Measure{met, m}}.Met())
		_, err := json.Marshal(m)
		testenv.Must(t, err)
	}
	testenv.Equal(t, "the verdicts", verdicts, []bool{true, true, false, false, false})
	testenv.Contains(t, missed.Table(), "MISSED b: 3.99 ×, and the target is >= 4")
}

func TestAMisspeltMeasureIsRefused(t *testing.T) {
	_, err := Run(t.Context(), Config{Only: []string{"create", "craete"}})
	testenv.Fails(t, err, warren.ErrInvalid, `"craete"`, "create, stock")
}
