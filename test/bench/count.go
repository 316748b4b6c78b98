package main

import (
	"log"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/test/kit"
	"peerlet.dev/peerlet/test/probe"
)

// tally follows how many pods of a batch a cluster has.
type tally struct {
	all, ready atomic.Int64
	changed    chan struct{}
	// waits has the seconds that each pod took to become Ready. It may be read once ready has counted them all.
	waits []float64
}

type sighting struct {
	live.Stamp
	ready bool
}

func count(c *kit.Cluster, id string) *tally {
	t := &tally{changed: make(chan struct{}, 1)}
	pods := live.Summarise(ctx, c.CoreV1().Pods(""), live.Filter{Labels: labelRun + "=" + id}, func(pod *corev1.Pod) *sighting {
		return &sighting{live.StampOf(pod), slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})}
	})
	seen := map[string]time.Time{}
	pods.Subscribe(ctx, func(old, current *sighting) {
		if old == nil {
			seen[current.GetName()] = time.Now()
		} else if current != nil && current.ready && !old.ready {
			t.waits = append(t.waits, time.Since(seen[current.GetName()]).Seconds())
		}
		t.add(old, -1)
		t.add(current, +1)
		select {
		case t.changed <- struct{}{}:
		default:
		}
	})
	check(pods.Wait(ctx))
	return t
}

func (t *tally) add(pod *sighting, sign int64) {
	if pod != nil {
		if t.all.Add(sign); pod.ready {
			t.ready.Add(sign)
		}
	}
}

func (t *tally) slowest() float64 { return slices.Max(t.waits) / probe.Median(t.waits) }

// await does not poll, which would blur the time of one pod.
func (t *tally) await(count *atomic.Int64, want int) {
	for count.Load() != int64(want) {
		select {
		case <-t.changed:
		case <-ctx.Done():
			fail("stopped")
		case <-time.After(2 * time.Minute):
			fail("nothing happens, with %d of %d pods Ready", t.ready.Load(), t.all.Load())
		}
	}
}

func metrics(c *kit.Cluster) string {
	return string(kit.Must(c.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(ctx)))
}

// allocated returns the KiB that an API server has allocated so far, which follows its work and is steadier than its time.
func allocated(c *kit.Cluster) float64 {
	return number(metrics(c), `(?m)^go_memstats_alloc_bytes_total (\S+)`) / 1024
}

// traffic counts answered requests, by keys such as "home PUT pods/status 200".
type traffic map[string]float64

var series = regexp.MustCompile(`(?m)^apiserver_request_total\{code="(\d+)".*,resource="(\w+)".*,subresource="(\w*)",verb="(\w+)".*\} (\S+)$`)

// traffic asks both API servers, so it has everyone's requests.
func (l *lab) traffic() traffic {
	t := traffic{}
	for side, c := range map[string]*kit.Cluster{"home": l.home, "remote": l.remote} {
		for _, m := range series.FindAllStringSubmatch(metrics(c), -1) {
			t[side+" "+m[4]+" "+strings.TrimSuffix(m[2]+"/"+m[3], "/")+" "+m[1]] += kit.Must(strconv.ParseFloat(m[5], 64))
		}
	}
	return t
}

// settled returns the traffic once writing has stopped, so that late writes count.
func (l *lab) settled() (t traffic) {
	last := -1.0
	poll("the writes to stop", 500*time.Millisecond, func() bool {
		t = l.traffic()
		before := last
		last = t.writes("")
		return last == before
	})
	return t
}

// since logs and returns the difference.
func (t traffic) since(before traffic) traffic {
	var parts []string
	difference := traffic{}
	for _, key := range slices.Sorted(maps.Keys(t)) {
		if difference[key] = t[key] - before[key]; difference[key] > 0 {
			parts = append(parts, key+": "+strconv.Itoa(int(difference[key])))
		}
	}
	log.Print("Requests: ", strings.Join(parts, ", "))
	return difference
}

// writes counts the changing requests to resources whose names start so. Leases are heartbeats, and do not count.
func (t traffic) writes(resource string) float64 {
	return t.sum(resource, "POST", "PUT", "PATCH", "APPLY", "DELETE")
}

func (t traffic) sum(resource string, verbs ...string) (sum float64) {
	for key, count := range t {
		if fields := strings.Fields(key); slices.Contains(verbs, fields[1]) && fields[2] != "leases" && strings.HasPrefix(fields[2], resource) {
			sum += count
		}
	}
	return sum
}
