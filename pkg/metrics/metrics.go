// Package metrics holds the Prometheus metrics. A peering's travel in its context, as its logger does.
package metrics

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"
)

// Peering is the metrics of one peering.
type Peering struct {
	Leader, RemoteUp     prometheus.Gauge
	Offload, RoundTrip   prometheus.Histogram
	QueueDepth, Capacity *prometheus.GaugeVec
	Errors               *prometheus.CounterVec
}

// New returns metrics that are not registered anywhere.
func New() *Peering {
	gauge := func(name, help string) prometheus.GaugeOpts {
		return prometheus.GaugeOpts{Namespace: "peerlet", Name: name, Help: help}
	}
	histogram := func(name, help string) prometheus.Histogram {
		return prometheus.NewHistogram(prometheus.HistogramOpts{Namespace: "peerlet", Name: name, Help: help, Buckets: prometheus.ExponentialBuckets(0.001, 3, 12)})
	}
	return &Peering{
		Leader:     prometheus.NewGauge(gauge("leader", "1 if this replica serves the peering.")),
		RemoteUp:   prometheus.NewGauge(gauge("remote_up", "1 if this replica serves the peering and its remote cluster can be used.")),
		Offload:    histogram("offload_duration_seconds", "Time from first seeing a pod on the virtual node to the remote cluster accepting it."),
		RoundTrip:  histogram("remote_round_trip_seconds", "Duration of the remote health probes that succeeded."),
		QueueDepth: prometheus.NewGaugeVec(gauge("queue_depth", "Objects that wait for a worker."), []string{"queue"}),
		Capacity:   prometheus.NewGaugeVec(gauge("capacity", "What a virtual node has on offer, in cores, bytes or units."), []string{"node", "resource"}),
		Errors:     prometheus.NewCounterVec(prometheus.CounterOpts(gauge("errors_total", "Reconciles that failed and will be retried, conflicts aside.")), []string{"queue"}),
	}
}

func (p *Peering) all() []prometheus.Collector {
	return []prometheus.Collector{p.Leader, p.RemoteUp, p.Offload, p.RoundTrip, p.QueueDepth, p.Capacity, p.Errors}
}

// Describe is part of prometheus.Collector.
func (p *Peering) Describe(to chan<- *prometheus.Desc) {
	for _, collector := range p.all() {
		collector.Describe(to)
	}
}

// Collect is part of prometheus.Collector.
func (p *Peering) Collect(to chan<- prometheus.Metric) {
	for _, collector := range p.all() {
		collector.Collect(to)
	}
}

type key struct{}

// Register returns a context with new metrics for the named peering, and a function that takes them off the registry.
func Register(ctx context.Context, registry prometheus.Registerer, peering string) (context.Context, func()) {
	p := New()
	registry = prometheus.WrapRegistererWith(prometheus.Labels{"peering": peering}, registry)
	registry.MustRegister(p)
	return context.WithValue(ctx, key{}, p), func() { registry.Unregister(p) }
}

// From returns the context's metrics, or ones that nobody reads. Call it once, not for each observation.
func From(ctx context.Context) *Peering {
	if p, ok := ctx.Value(key{}).(*Peering); ok {
		return p
	}
	return New()
}
