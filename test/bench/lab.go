package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/workqueue"

	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/test/kit"
)

const (
	virtualNode = "virtual"
	// clients is how many requests the benchmark has under way at a time.
	clients = 16
	// labelRun is on the pods that are measured.
	labelRun = "bench"
)

// lab is the two clusters of one case.
type lab struct {
	name         string
	home, remote *kit.Cluster
	nodes        *live.Cache[*corev1.Node]
}

func newLab(name string) *lab {
	l := &lab{name: name, home: kit.Connect(ctx, os.Getenv("PEERLET_HOME")), remote: kit.Connect(ctx, os.Getenv("PEERLET_REMOTE"))}
	l.nodes = live.Watch[*corev1.Node](ctx, l.home.CoreV1().Nodes(), live.Filter{})
	return l
}

type creator[T any] interface {
	Create(context.Context, T, metav1.CreateOptions) (T, error)
}

func create[T any](client creator[T], object T) T {
	return kit.Must(client.Create(ctx, object, metav1.CreateOptions{}))
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

func parallel(count int, job func(i int)) { workqueue.ParallelizeUntil(ctx, clients, count, job) }

// namespace returns once the new namespace takes pods.
func namespace(c *kit.Cluster, name string) {
	create(c.CoreV1().Namespaces(), &corev1.Namespace{ObjectMeta: named(name)})
	poll("a service account", 20*time.Millisecond, func() bool {
		_, err := c.CoreV1().ServiceAccounts(name).Get(ctx, "default", metav1.GetOptions{})
		return err == nil
	})
}

func requests(cpu, memory string) corev1.ResourceList {
	return corev1.ResourceList{corev1.ResourceCPU: resource.MustParse(cpu), corev1.ResourceMemory: resource.MustParse(memory)}
}

// batch is some pods with one label, and what has become of them.
type batch struct {
	*lab
	id, node string
	// spread is how many namespaces the pods take turns in. Without it they are in default.
	spread  int
	tokens  bool
	change  func(*corev1.Pod)
	created int
	// here and there count the pods of each cluster.
	here, there *tally
}

func (l *lab) batch(id, node string) *batch {
	return &batch{lab: l, id: id, node: node, here: count(l.home, id), there: count(l.remote, id), change: func(*corev1.Pod) {}}
}

func (b *batch) key(i int) (namespace, name string) {
	if namespace = metav1.NamespaceDefault; b.spread > 0 {
		namespace = fmt.Sprint(b.id, "-", i%b.spread)
	}
	return namespace, fmt.Sprint(b.id, "-", i)
}

// pod returns the smallest pod that is of any use.
func (b *batch) pod(i int) *corev1.Pod {
	namespace, name := b.key(i)
	return kit.Pod(namespace, name, b.node, func(pod *corev1.Pod) {
		pod.Labels, pod.Spec.AutomountServiceAccountToken = map[string]string{labelRun: b.id}, &b.tokens
		pod.Spec.Containers[0].Command, pod.Spec.Containers[0].Resources.Requests = nil, requests("10m", "16Mi")
	}, b.change)
}

func (b *batch) submit(count int) {
	parallel(count, func(i int) { pod := b.pod(b.created + i); create(b.home.CoreV1().Pods(pod.Namespace), pod) })
	b.created += count
}

// add creates more pods, and returns the seconds until all are Ready at home.
func (b *batch) add(count int) float64 {
	defer func() { b.there.await(&b.there.all, b.created) }() // none may be Ready without a copy
	return timed(func() { b.submit(count); b.here.await(&b.here.ready, b.created) })
}

// remove returns the seconds until both clusters are rid of the pods.
func (b *batch) remove(each func(namespace, name string) error) float64 {
	return timed(func() {
		parallel(b.created, func(i int) { check(each(b.key(i))) })
		until("the pods to go", func() bool { return b.here.all.Load()+b.there.all.Load() == 0 })
	})
}

func (l *lab) delete(namespace, name string) error {
	return l.home.CoreV1().Pods(namespace).Delete(ctx, name, metav1.DeleteOptions{})
}

// usable reports whether a node is Ready, and the node controller has seen that.
func usable(node *corev1.Node) bool {
	return node != nil && !slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == corev1.TaintNodeNotReady }) &&
		slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		})
}

func (l *lab) awaitNodes(count int) {
	poll("the nodes", 50*time.Millisecond, func() bool {
		return len(slices.DeleteFunc(l.nodes.All(), func(node *corev1.Node) bool { return !usable(node) })) >= count
	})
}
