package cli

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// observe serves health, metrics and profiles until ctx ends, where the flags ask for them.
func (o *options) observe(ctx context.Context) (*prometheus.Registry, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if o.metricsAddress != "" {
		mux := http.NewServeMux()
		mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
		mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
		mux.HandleFunc("GET /readyz", o.serveReadiness)
		if err := listen(ctx, o.metricsAddress, mux); err != nil {
			return nil, fmt.Errorf("cannot serve metrics (%w); choose another --metrics-address, such as :8080", err)
		}
	}
	if o.pprofPort != 0 {
		mux := http.NewServeMux()
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
		if err := listen(ctx, fmt.Sprintf("127.0.0.1:%d", o.pprofPort), mux); err != nil {
			return nil, fmt.Errorf("cannot serve profiles (%w); choose another --pprof-port", err)
		}
	}
	return registry, nil
}

// serveReadiness asks only for the home cluster. A standby is ready, and one dead peer must not hold up a rollout.
func (o *options) serveReadiness(w http.ResponseWriter, _ *http.Request) {
	switch h := o.serving.Load(); {
	case h == nil:
		http.Error(w, "starting", http.StatusServiceUnavailable)
	case h.Health.Get() != nil:
		http.Error(w, "the home cluster cannot be used", http.StatusServiceUnavailable)
	default:
		fmt.Fprintln(w, "ok")
	}
}

func listen(ctx context.Context, address string, handler http.Handler) error {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }() // ends with that Close
	return nil
}
