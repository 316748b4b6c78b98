package main

import (
	"fmt"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/test/kit"
)

// large takes one node to 1,000 pods and on to 10,000, and restarts the program there.
func (l *lab) large() {
	const few, many = 1000, 10000
	l.standIns()
	p, b, other := l.serve(), l.batch("large", virtualNode), l.batch("other", virtualNode)
	other.spread = 1
	namespace(l.home, "other-0")
	other.add(1)
	warm := l.batch("warm-up", virtualNode) // or the first thousand would pay for the API servers' start
	warm.add(200)
	warm.remove(l.delete)
	onNode := live.Summarise(ctx, l.home.CoreV1().Pods(""), live.Filter{Fields: "spec.nodeName=" + virtualNode}, func(pod *corev1.Pod) *live.Stamp { return new(live.StampOf(pod)) })
	empty, nodeLease, ownLease := p.memory(), l.leaseAge(corev1.NamespaceNodeLease), l.leaseAge(home.DefaultNamespace)
	firstTime := b.add(few) / few
	firstMemory := (p.memory() - empty) / few

	var restTime, slowest, slowestSeen float64
	done := make(chan struct{})
	go func() { restTime = b.add(many-few) / (many - few); close(done) }()
	for bursting := true; bursting; {
		select {
		case <-done:
			bursting = false
		case <-time.After(3 * time.Second):
			unseen, rest := other.arrival(onNode)
			slowest, slowestSeen = max(slowest, unseen+rest), max(slowestSeen, rest)
		}
	}
	perPod := (p.memory() - empty) / many
	l.report("time for each pod", restTime/firstTime, "x at 1,000", atMost(1), fmt.Sprintf("%.1f ms, from %.1f", restTime*1000, firstTime*1000))
	l.report("memory for each pod", perPod/firstMemory, "x at 1,000", atMost(1), fmt.Sprintf("%.1f KiB, from %.1f; %.0f MiB in all", perPod*1024, firstMemory*1024, p.memory()))
	l.report("longest that another namespace's pod took to get there", slowest, "s", atMost(10), "the remote scheduler then has a queue of its own")
	l.report("longest from when a watch of the node's pods showed it", slowestSeen, "s", atMost(10), "the rest is the home API server's lag")
	l.report("slowest pod of the burst, over its median pod", b.here.slowest(), "x", target{}, "from the first sight of it to Ready")
	l.report("worst age of the node's lease", nodeLease(), "s", atMost(20), "renewed every 10 s, lapses at 40")
	l.report("worst age of the peering's lease", ownLease(), "s", atMost(10), "")
	p.profile(l.name+".heap", "heap?gc=1")

	status := command(kit.Binary(), "status", "--home", l.home.Kubeconfig)
	l.report("status", timed(func() { check(status.Run()) }), "s", target{}, "")

	// The program is in step once it has seen to a change made while it was down, and has no more work.
	p.stop()
	namespace, name := b.key(many - 1)
	kit.Must(l.home.CoreV1().Pods(namespace).Patch(ctx, name, types.MergePatchType, []byte(`{"metadata":{"labels":{"`+labelRun+`":"moved"}}}`), metav1.PatchOptions{}))
	moved, before, started := count(l.remote, "moved"), l.settled(), time.Now()
	p = l.serve()
	moved.await(&moved.all, 1)
	l.report("restart: in step", p.idle().Sub(started).Seconds(), "s", atMost(10), fmt.Sprintf("peak of %.0f MiB", p.peak()))
	after := l.settled()
	l.report("restart: pod writes", after.since(before).writes("pods")-1, "", atMost(0), "besides the one for that change")

	const rest = 20 * time.Second
	used := p.cpu()
	time.Sleep(rest)
	resting := l.traffic().since(after)
	l.report("at rest: reads of pods in 20 s", resting.sum("pods", "GET", "LIST"), "", atMost(0), fmt.Sprintf("%.0f reads of namespaces, which is the health probe", resting.sum("namespaces", "GET", "LIST")))
	l.report("at rest: writes in 20 s, leases aside", resting.writes(""), "", atMost(0), fmt.Sprintf("%.1f%% of a core, %.0f MiB", (p.cpu()-used)/rest.Seconds()*100, p.memory()))
}

// arrival creates a pod, and returns the seconds until a watch like the program's shows it, and from then until the
// remote cluster has it. It asks for that, since a busy server's watches lag.
func (b *batch) arrival(onNode *live.Cache[*live.Stamp]) (unseen, rest float64) {
	namespace, name := b.key(b.created)
	unseen = timed(func() { b.submit(1); until("a pod's event", func() bool { return onNode.Get(namespace, name) != nil }) })
	return unseen, timed(func() {
		poll("a pod's copy", 100*time.Millisecond, func() bool {
			_, err := b.remote.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
			return err == nil
		})
	})
}

// leaseAge returns a function that gives the longest wait so far for a renewal of the lease named as the node.
func (l *lab) leaseAge(namespace string) func() float64 {
	var (
		mu      sync.Mutex
		renewed = time.Now()
		worst   time.Duration
	)
	age := func() float64 {
		mu.Lock()
		defer mu.Unlock()
		worst, renewed = max(worst, time.Since(renewed)), time.Now()
		return worst.Seconds()
	}
	live.Watch[*coordinationv1.Lease](ctx, l.home.CoordinationV1().Leases(namespace), live.Named(virtualNode)).Subscribe(ctx, func(_, _ *coordinationv1.Lease) { age() })
	return age
}
