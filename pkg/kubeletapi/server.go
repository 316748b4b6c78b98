// Package kubeletapi serves a virtual node's kubelet API: logs, exec, attach, port-forward and usage.
package kubeletapi

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net"
	"net/http"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"

	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
)

// TLS says where the serving certificate and the trust in callers come from. All of it is optional.
type TLS struct {
	// CertFile and KeyFile are read at each handshake, so they can be replaced.
	CertFile, KeyFile string
	// Signer is asked for a certificate if there are no files. Until one is issued, a self-signed one serves.
	Signer string
	// ClientCAFile replaces the client CA that the home cluster publishes.
	ClientCAFile string
}

// Config is what the server works with.
type Config struct {
	TLS
	Node, NodeIP string
	Home         *home.Cluster
	Remote       *remote.Cluster
	// Pods holds the node's home pods.
	Pods   *live.Cache[*corev1.Pod]
	Events record.EventRecorder
}

// Serve answers on the listener until ctx ends, and closes it.
func Serve(ctx context.Context, listener net.Listener, config Config) error {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	streams, err := newProxy(config)
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	guard, usage, certificate := newGuard(config), newUsage(config), newCertificate(config)
	background.Go(func() { certificate.keepSigned(ctx) })

	mux := http.NewServeMux()
	// A stream can run anything, so it takes the right to create even when it is opened with GET.
	for pattern, route := range map[string]http.Handler{
		"GET /containerLogs/{namespace}/{pod}/{container}": guard.require("get", streams.to("log"), "proxy"),
		"/exec/{namespace}/{pod}/{container}":              guard.require("create", streams.to("exec"), "proxy"),
		"/attach/{namespace}/{pod}/{container}":            guard.require("create", streams.to("attach"), "proxy"),
		"/portForward/{namespace}/{pod}":                   guard.require("create", streams.to("portforward"), "proxy"),
		"GET /pods":                                        guard.require("get", http.HandlerFunc(config.servePods), "pods", "proxy"),
		"GET /healthz":                                     guard.require("get", http.HandlerFunc(serveHealth), "healthz", "proxy"),
		"GET /stats/summary":                               guard.require("get", usage.handler(writeJSON), "stats"),
		"GET /metrics/resource":                            guard.require("get", usage.handler(writeMetrics), "metrics"),
		"/":                                                guard.require("get", http.NotFoundHandler(), "proxy"),
	} {
		mux.Handle(pattern, route)
	}
	server := &http.Server{
		Handler:           mux,
		BaseContext:       func(net.Listener) context.Context { return ctx },
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       90 * time.Second,
		ErrorLog:          log.New(io.Discard, "", 0), // only failed handshakes, which any port scan makes
		TLSConfig:         &tls.Config{MinVersion: tls.VersionTLS12, ClientAuth: tls.RequestClientCert, GetCertificate: certificate.get},
	}
	context.AfterFunc(ctx, func() { _ = server.Close() }) // its error would be the listener's, which Serve returns
	if err := server.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func serveHealth(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") }

func (c Config) servePods(w http.ResponseWriter, _ *http.Request) {
	list := &corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}, Items: []corev1.Pod{}}
	for _, pod := range c.Pods.All() {
		list.Items = append(list.Items, *pod)
	}
	writeJSON(w, list)
}

func writeJSON[T any](w http.ResponseWriter, value T) {
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(value) // fails only if the caller has gone
}

// twin returns the remote copy of a home pod, or nil.
func (c Config) twin(pod *corev1.Pod) *corev1.Pod {
	if n := c.Remote.Lookup(pod.Namespace); n != nil {
		if twin := n.Pods.Get(n.Name, pod.Name); twin != nil && remote.HomeUID(twin) == pod.UID {
			return twin
		}
	}
	return nil
}
