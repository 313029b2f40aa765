package api

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/control"
)

// metrics are served with no key, so no label names a user or anything of theirs.
type metrics struct {
	handler  http.Handler
	requests *prometheus.HistogramVec
}

// newMetrics counts starts until ctx ends.
func newMetrics(ctx context.Context, services *control.Services) *metrics {
	requests := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "warren_http_request_duration_seconds", Help: "Time to answer a request.", Buckets: prometheus.ExponentialBuckets(0.005, 3, 10),
	}, []string{"route", "code"})
	starts := prometheus.NewHistogram(prometheus.HistogramOpts{
		Name:    "warren_sandbox_start_duration_seconds",
		Help:    "Time until a sandbox is ready on this node, for creates, forks, starts and resumes.",
		Buckets: []float64{0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 180},
	})
	failures := prometheus.NewCounter(prometheus.CounterOpts{
		Name: "warren_sandbox_start_failures_total",
		Help: "Starts that failed on this node.",
	})
	context.AfterFunc(ctx, services.Monitor.WatchStarts(func(took time.Duration) { starts.Observe(took.Seconds()) }, failures.Inc))

	registry := prometheus.NewRegistry()
	registry.MustRegister(requests, starts, failures, census{services.Monitor, services.Nodes})
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return &metrics{handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}), requests: requests}
}

// census takes its figures at each scrape.
type census struct {
	monitor *control.Monitor
	members *control.Nodes
}

// Describe names nothing, which a registry allows, so that each metric is declared once.
func (census) Describe(chan<- *prometheus.Desc) {}

func (c census) Collect(out chan<- prometheus.Metric) {
	gauge := func(name, help string, value int64) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, nil), prometheus.GaugeValue, float64(value))
	}
	labelled := func(kind prometheus.ValueType, name, help, label string, values map[string]int64) {
		desc := prometheus.NewDesc(name, help, []string{label}, nil)
		for key, value := range values {
			out <- prometheus.MustNewConstMetric(desc, kind, float64(value), key)
		}
	}
	v, flag := c.monitor.Vitals(), map[bool]int64{true: 1}
	gauge("warren_ready", "1 once this node has built its default template.", flag[v.Ready])
	gauge("warren_quorum", "1 if this node has reached a quorum in the last 10 seconds, or stands alone.", flag[v.Quorum])
	gauge("warren_promised_vcpus", "The processors of this node's machines.", v.Capacity.VCPUs)
	gauge("warren_max_vcpus", "The most processors that this node promises.", v.Capacity.MaxVCPUs)
	gauge("warren_promised_memory_bytes", "The memory of this node's machines.", v.Capacity.MemBytes)
	gauge("warren_max_memory_bytes", "The most memory that this node promises.", v.Capacity.MaxMemBytes)
	gauge("warren_free_memory_bytes", "The host's available memory, less what the node keeps back.", v.Capacity.FreeMemBytes)
	gauge("warren_free_disk_bytes", "Free space in the data directory, less what the node keeps back.", v.Capacity.FreeDiskBytes)
	gauge("warren_approvals_pending", "The cluster's approvals that wait for a decision.", int64(v.PendingApprovals))
	labelled(prometheus.GaugeValue, "warren_copies_behind", "What this node holds that has too few copies, by kind.", "kind", map[string]int64{
		"sandbox": int64(v.SandboxesBehind), "snapshot": int64(v.SnapshotsBehind), "interpreter": int64(v.InterpretersBehind),
	})
	labelled(prometheus.GaugeValue, "warren_sandboxes", "This node's sandboxes, by status.", "status", c.sandboxes())
	labelled(prometheus.GaugeValue, "warren_nodes", "The cluster's nodes as this one sees them, by status.", "status", c.nodes())
	sent, received := c.monitor.Replicated()
	labelled(prometheus.CounterValue, "warren_replication_bytes_total", "Bytes of copies that crossed the network.", "direction",
		map[string]int64{"sent": sent, "received": received})
}

func (c census) sandboxes() map[string]int64 {
	found, counts := c.monitor.Census(), map[string]int64{}
	for _, status := range sandboxStatuses {
		counts[status] = int64(found[warren.SandboxStatus(status)])
	}
	return counts
}

func (c census) nodes() map[string]int64 {
	counts := map[string]int64{string(warren.NodeReady): 0, string(warren.NodeUnreachable): 0, string(warren.NodeLost): 0}
	for _, n := range c.members.List(control.Caller{}) {
		counts[string(n.Status)]++
	}
	return counts
}
