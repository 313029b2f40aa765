package api

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/warren-sandbox/warren"
	"github.com/warren-sandbox/warren/control"
)

type metrics struct {
	handler  http.Handler
	requests *prometheus.HistogramVec
}

func newMetrics(c *control.Control) *metrics {
	registry := prometheus.NewRegistry()
	m := &metrics{
		handler: promhttp.HandlerFor(registry, promhttp.HandlerOpts{}),
		requests: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "warren_http_request_duration_seconds", Help: "Time to answer a request.", Buckets: prometheus.ExponentialBuckets(0.005, 3, 10),
		}, []string{"route", "code"}),
	}
	registry.MustRegister(m.requests, census{c}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

// census counts the sandboxes at each scrape.
type census struct{ control *control.Control }

var (
	sandboxesMetric   = prometheus.NewDesc("warren_sandboxes", "This node's sandboxes, by status.", []string{"status"}, nil)
	nodesMetric       = prometheus.NewDesc("warren_nodes", "The cluster's nodes as this one sees them, by status.", []string{"status"}, nil)
	replicationMetric = prometheus.NewDesc("warren_replication_bytes_total", "Bytes of copies that crossed the network.", []string{"direction"}, nil)
)

func (census) Describe(out chan<- *prometheus.Desc) {
	out <- sandboxesMetric
	out <- nodesMetric
	out <- replicationMetric
}

func (c census) Collect(out chan<- prometheus.Metric) {
	counts := c.control.Census()
	for _, status := range sandboxStatuses {
		out <- prometheus.MustNewConstMetric(sandboxesMetric, prometheus.GaugeValue, float64(counts[warren.SandboxStatus(status)]), status)
	}
	nodes := map[warren.NodeStatus]int{warren.NodeReady: 0, warren.NodeUnreachable: 0, warren.NodeLost: 0}
	for _, n := range c.control.Nodes(control.Caller{}) {
		nodes[n.Status]++
	}
	for status, count := range nodes {
		out <- prometheus.MustNewConstMetric(nodesMetric, prometheus.GaugeValue, float64(count), string(status))
	}
	sent, received := c.control.Replicated()
	out <- prometheus.MustNewConstMetric(replicationMetric, prometheus.CounterValue, float64(sent), "sent")
	out <- prometheus.MustNewConstMetric(replicationMetric, prometheus.CounterValue, float64(received), "received")
}

// observe counts each request, and logs those that met a fault of the node's.
func (s *server) observe(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		began, rec := time.Now(), &recorder{ResponseWriter: w}
		next.ServeHTTP(rec, r)
		route := cmp.Or(strings.Replace(r.Pattern, prefix, oldPrefix, 1), "none")
		s.metrics.requests.WithLabelValues(route, strconv.Itoa(cmp.Or(rec.status, http.StatusOK))).Observe(time.Since(began).Seconds())
		if rec.fault != nil {
			s.Log.Error("a request failed", "route", route, "error", rec.fault)
		}
	})
}

type recorder struct {
	http.ResponseWriter
	status int
	fault  error
}

func (r *recorder) WriteHeader(status int) {
	r.status = status
	r.ResponseWriter.WriteHeader(status)
}

func (r *recorder) RecordFault(err error)       { r.fault = err }
func (r *recorder) Unwrap() http.ResponseWriter { return r.ResponseWriter }
