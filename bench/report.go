package bench

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warren-sandbox/warren/node/drivers"
)

const formatVersion = 1

// Report is one run.
type Report struct {
	Format   int      `json:"format"`
	Version  string   `json:"version"`
	Hardware Hardware `json:"hardware"`
	// Driver is empty if none can run here.
	Driver string `json:"driver"`
	// GuestKernel is the one that the assets have guests boot.
	GuestKernel string `json:"guest_kernel,omitempty"`
	// Storage says where the node gets its reflinks.
	Storage  string    `json:"storage,omitempty"`
	Measures []Measure `json:"measures"`
}

// Measure has figures that were taken in turn, under the same load.
type Measure struct {
	Name    string   `json:"name"`
	Series  []Series `json:"series"`
	Targets []Target `json:"targets"`
	// Skipped says what the machine lacks for it.
	Skipped string `json:"skipped,omitempty"`
	Error   string `json:"error,omitempty"`
}

// Series sums up samples. P95 and P99 are by nearest rank, so with few samples they are the largest.
type Series struct {
	Name    string  `json:"name"`
	Unit    string  `json:"unit"`
	Samples int     `json:"samples"`
	P50     float64 `json:"p50"`
	P95     float64 `json:"p95"`
	P99     float64 `json:"p99"`
}

// Target is a figure, and how it should compare with Bound.
type Target struct {
	Name  string  `json:"name"`
	Value float64 `json:"value"`
	Unit  string  `json:"unit"`
	// Should is "<=" or ">=".
	Should string  `json:"should"`
	Bound  float64 `json:"bound"`
	Met    bool    `json:"met"`
}

const (
	ratio = "×"
	mib   = "MiB"
	count = "count"
)

func inMiB[T ~int64 | ~uint64](bytes T) float64 { return float64(bytes) / (1 << 20) }

// values adds a series, and returns its median.
func (m *Measure) values(name, unit string, samples ...float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	rank := func(share float64) float64 { return sorted[int(math.Ceil(share*float64(len(sorted))))-1] }
	s := Series{name, unit, len(sorted), median(sorted), rank(0.95), rank(0.99)}
	m.Series = append(m.Series, s)
	return s.P50
}

// times is values, in milliseconds.
func (m *Measure) times(name string, times ...time.Duration) float64 {
	return m.values(name, "ms", inMilliseconds(times)...)
}

func inMilliseconds(times []time.Duration) []float64 {
	samples := make([]float64, len(times))
	for i, t := range times {
		samples[i] = t.Seconds() * 1000
	}
	return samples
}

func (m *Measure) atMost(name string, value, bound float64, unit string) {
	m.target(Target{name, value, unit, "<=", bound, value <= bound})
}

func (m *Measure) atLeast(name string, value, bound float64, unit string) {
	m.target(Target{name, value, unit, ">=", bound, value >= bound})
}

func (m *Measure) target(t Target) {
	// JSON has no such numbers.
	if math.IsNaN(t.Value) || math.IsInf(t.Value, 0) {
		t.Value = 0
		t.Met = false
		m.Error = t.Name + " has a baseline of zero"
	}
	m.Targets = append(m.Targets, t)
}

// median sorts the values.
func median[T ~int64 | ~float64](values []T) T {
	slices.Sort(values)
	return (values[len(values)/2] + values[(len(values)-1)/2]) / 2
}

// Met reports whether every measure that could be taken was, and met its targets.
func (r Report) Met() bool {
	return !slices.ContainsFunc(r.Measures, func(m Measure) bool {
		return m.Error != "" || slices.ContainsFunc(m.Targets, func(t Target) bool { return !t.Met })
	})
}

// Heading describes the run.
func (r Report) Heading() string {
	h := r.Hardware
	text := fmt.Sprintf("Warren %s on %s\n%s, %d processors, %.1f GiB, Linux %s\n",
		r.Version, cmp.Or(r.Driver, "no hypervisor"), h.CPU, h.Processors, inMiB(h.MemBytes)/1024, h.Kernel)
	if r.GuestKernel != "" {
		text += "Guests boot " + r.GuestKernel + ".\n"
	}
	if r.Storage != "" {
		text += "The node's files are on " + r.Storage + ".\n"
	}
	if h.Virtual || strings.HasPrefix(r.Driver, drivers.QEMU) {
		text += "This is a virtual machine, or its guests are emulated: go by the ratios, and not by the times.\n"
	}
	return text
}

// Table shows the measure.
func (m Measure) Table() string {
	const row = "%-58s %9s %9s %9s %8s\n"
	var out strings.Builder
	if len(m.Series) > 0 {
		fmt.Fprintf(&out, "\n"+row, strings.ToUpper(m.Name), "P50", "P95", "P99", "SAMPLES")
	} else {
		fmt.Fprintf(&out, "\n%s\n", strings.ToUpper(m.Name))
	}
	for _, s := range m.Series {
		fmt.Fprintf(&out, row, s.Name+", "+s.Unit, figure(s.P50), figure(s.P95), figure(s.P99), strconv.Itoa(s.Samples))
	}
	for _, t := range m.Targets {
		verdict := map[bool]string{true: "met", false: "MISSED"}[t.Met]
		fmt.Fprintf(&out, "%-7s%s: %s %s, and the target is %s %g\n", verdict, t.Name, figure(t.Value), t.Unit, t.Should, t.Bound)
	}
	if m.Skipped != "" {
		fmt.Fprintln(&out, "skipped:", m.Skipped)
	} else if m.Error != "" {
		fmt.Fprintln(&out, "FAILED:", m.Error)
	}
	return out.String()
}

// figure has at least three digits that count.
func figure(v float64) string {
	decimals := 0
	for limit := 100.0; v != 0 && math.Abs(v) < limit && decimals < 4; limit /= 10 {
		decimals++
	}
	return strconv.FormatFloat(v, 'f', decimals, 64)
}
