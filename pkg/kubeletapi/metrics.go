package kubeletapi

import (
	"bufio"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
)

// writeMetrics writes a summary as a kubelet's /metrics/resource, which metrics-server reads.
func writeMetrics(w http.ResponseWriter, summary *stats.Summary) {
	families := map[string][]string{}
	add := func(level, labels string, cpu *stats.CPUStats, memory *stats.MemoryStats) {
		if name := level + "_cpu_usage_seconds_total"; cpu != nil && cpu.UsageCoreNanoSeconds != nil {
			families[name] = append(families[name], fmt.Sprintf("%s %g %d", labels, float64(*cpu.UsageCoreNanoSeconds)/1e9, cpu.Time.UnixMilli()))
		}
		if name := level + "_memory_working_set_bytes"; memory != nil && memory.WorkingSetBytes != nil {
			families[name] = append(families[name], fmt.Sprintf("%s %d %d", labels, *memory.WorkingSetBytes, memory.Time.UnixMilli()))
		}
	}
	add("node", "", summary.Node.CPU, summary.Node.Memory)
	for _, pod := range summary.Pods {
		// These names are DNS names, so they need no escaping.
		labels := fmt.Sprintf("namespace=%q,pod=%q}", pod.PodRef.Namespace, pod.PodRef.Name)
		add("pod", "{"+labels, pod.CPU, pod.Memory)
		for _, c := range pod.Containers {
			const started = "container_start_time_seconds"
			labels := fmt.Sprintf("{container=%q,%s", c.Name, labels)
			add("container", labels, c.CPU, c.Memory)
			families[started] = append(families[started], fmt.Sprintf("%s %d", labels, c.StartTime.Unix()))
		}
	}

	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	out := bufio.NewWriter(w)
	for _, name := range slices.Sorted(maps.Keys(families)) {
		kind := "gauge"
		if strings.HasSuffix(name, "_total") {
			kind = "counter"
		}
		fmt.Fprintf(out, "# TYPE %s %s\n", name, kind)
		for _, sample := range families[name] {
			fmt.Fprintln(out, name+sample)
		}
	}
	_ = out.Flush() // fails only if the caller has gone
}
