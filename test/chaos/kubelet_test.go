package chaos

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/component-helpers/apimachinery/lease"
	"k8s.io/utils/clock"

	"peerlet.dev/peerlet/test/kit"
)

const (
	// annotationWork is how long a pod takes to finish its work. Without it, the pod runs until it is stopped.
	annotationWork = "chaos.test/work"
	// stopping is how long a container goes on after SIGTERM. It then exits 0, as if its work were done.
	stopping = time.Second
)

// kubelets stands in for those of some nodes, and tells the observer what runs.
type kubelets struct {
	*side
	queue workqueue.TypedDelayingInterface[podID]
}

func startKubelets(s *side, nodes ...string) {
	k := kubelets{s, workqueue.NewTypedDelayingQueue[podID]()}
	onEach(s.watches.Core().V1().Pods().Informer(), func(pod *corev1.Pod) {
		if slices.Contains(nodes, pod.Spec.NodeName) && pod.Namespace != metav1.NamespaceSystem {
			k.queue.Add(idOf(pod))
		}
	})
	tasks := append(slices.Repeat([]func(context.Context){k.work}, 8), func(ctx context.Context) { <-ctx.Done(); k.queue.ShutDown() })
	for _, node := range nodes {
		kit.Must(s.CoreV1().Nodes().Create(context.Background(), kit.StandInNode(node, 64), metav1.CreateOptions{}))
		tasks = append(tasks, lease.NewController(clock.RealClock{}, s, node, 40, nil, 5*time.Second, node, corev1.NamespaceNodeLease, nil).Run)
	}
	background(tasks...)
}

// onEach calls seen with every state of every object, also the last of one that was removed or replaced.
func onEach[T metav1.Object](informer cache.SharedIndexInformer, seen func(T)) {
	kit.Must(informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) { seen(object.(T)) },
		UpdateFunc: func(old, object any) {
			if old.(T).GetUID() != object.(T).GetUID() {
				seen(old.(T))
			}
			seen(object.(T))
		},
		DeleteFunc: func(object any) {
			if missed, ok := object.(cache.DeletedFinalStateUnknown); ok {
				object = missed.Obj
			}
			seen(object.(T))
		},
	}))
}

func (k kubelets) work(ctx context.Context) {
	for id, over := k.queue.Get(); !over; id, over = k.queue.Get() {
		if err := k.sync(ctx, id); err != nil && !apierrors.IsNotFound(err) {
			k.queue.AddAfter(id, 500*time.Millisecond)
		}
		k.queue.Done(id)
	}
}

func (k kubelets) sync(ctx context.Context, id podID) error {
	pod, err := k.watches.Core().V1().Pods().Lister().Pods(id.namespace).Get(id.name)
	removed := err != nil || pod.UID != id.uid
	unwanted := removed || pod.DeletionTimestamp != nil
	r, started := observed.run(id.uid)
	if !started && !unwanted {
		r, started = observed.started(k.side, pod), true
	}
	if started && r.running {
		var left time.Duration
		if unwanted {
			if r, err = observed.signalled(ctx, id.uid); err != nil {
				return err
			}
			left = stopping - time.Since(r.signalled)
		} else if work, err := time.ParseDuration(pod.Annotations[annotationWork]); err == nil {
			left = work - time.Since(r.started)
		} else {
			left = time.Hour
		}
		if left > 0 {
			k.queue.AddAfter(id, left)
		} else {
			r = observed.exited(id.uid)
		}
	}

	pods := k.CoreV1().Pods(id.namespace)
	switch {
	case removed:
		return nil
	case r.running && pod.Status.Phase == corev1.PodPending:
		pod = pod.DeepCopy()
		kit.Run(pod)
		_, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	case started && !r.running && !ended(pod):
		pod = pod.DeepCopy()
		kit.Exit(pod, 0)
		_, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	case unwanted && !r.running:
		err = pods.Delete(ctx, id.name, id.deletion(0))
	}
	return err
}
