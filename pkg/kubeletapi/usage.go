package kubeletapi

import (
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/utils/ptr"

	"peerlet.dev/peerlet/pkg/remote"
)

// nodeTimeout keeps one dead remote node within metrics-server's patience of 10 s.
const nodeTimeout = 6 * time.Second

// usage reports the node's pods from the summaries of the remote nodes that run them.
type usage struct {
	Config
	started metav1.Time

	mu sync.Mutex
	// cpu is the node's counter. It gathers the pods' rates: their counters are sampled at other times than ours,
	// and would show as idleness and bursts by turns.
	cpu     uint64
	scraped metav1.Time
}

func newUsage(config Config) *usage {
	now := metav1.Now()
	return &usage{Config: config, started: now, scraped: now}
}

func (u *usage) handler(write func(http.ResponseWriter, *stats.Summary)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		pods, err := u.pods(r.Context(), r.URL.Path != "/stats/summary" || r.URL.Query().Get("only_cpu_and_memory") == "true")
		if err != nil {
			http.Error(w, "remote cluster: "+err.Error(), http.StatusBadGateway)
			return
		}
		write(w, &stats.Summary{Node: u.total(pods), Pods: pods})
	})
}

// pods fails only if no remote node answers.
func (u *usage) pods(ctx context.Context, brief bool) ([]stats.PodStats, error) {
	homes, hosts := map[string]*corev1.Pod{}, map[string]bool{} // homes by remote UID
	for _, pod := range u.Pods.All() {
		if twin := u.twin(pod); twin != nil && twin.Spec.NodeName != "" && !remote.Ended(twin) {
			homes[string(twin.UID)], hosts[twin.Spec.NodeName] = pod, true
		}
	}
	ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	nodes := slices.Sorted(maps.Keys(hosts))
	found, errs := make([][]stats.PodStats, len(nodes)), make([]error, len(nodes))
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), 32, len(nodes), func(i int) {
		var summary stats.Summary
		body, err := u.Remote.Summary(ctx, nodes[i], brief)
		if errs[i] = err; err == nil {
			errs[i] = json.Unmarshal(body, &summary)
		}
		for _, pod := range summary.Pods {
			if home := homes[pod.PodRef.UID]; home != nil {
				pod.PodRef = stats.PodReference{Namespace: home.Namespace, Name: home.Name, UID: string(home.UID)}
				pod.Containers = slices.DeleteFunc(pod.Containers, func(c stats.ContainerStats) bool { return !hasContainer(home, c.Name) })
				found[i] = append(found[i], pod)
			}
		}
	})
	if len(nodes) > 0 && !slices.Contains(errs, nil) {
		return nil, errs[0]
	}
	return append([]stats.PodStats{}, slices.Concat(found...)...), nil
}

func (u *usage) total(pods []stats.PodStats) stats.NodeStats {
	u.mu.Lock()
	defer u.mu.Unlock()
	var cores, workingSet uint64
	for _, pod := range pods {
		if pod.CPU != nil {
			cores += ptr.Deref(pod.CPU.UsageNanoCores, 0)
		}
		if pod.Memory != nil {
			workingSet += ptr.Deref(pod.Memory.WorkingSetBytes, 0)
		}
	}
	now := metav1.Now()
	u.cpu += uint64(float64(cores) * now.Sub(u.scraped.Time).Seconds())
	u.scraped = now
	// metrics-server takes a zero for a failed reading, and would show an empty node as unknown.
	return stats.NodeStats{
		NodeName: u.Node, StartTime: u.started,
		CPU:    &stats.CPUStats{Time: u.scraped, UsageNanoCores: &cores, UsageCoreNanoSeconds: new(max(1, u.cpu))},
		Memory: &stats.MemoryStats{Time: u.scraped, WorkingSetBytes: new(max(1, workingSet))},
	}
}
