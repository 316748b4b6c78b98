package main

import (
	"os"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	listers "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"

	"peerlet.dev/peerlet/test/kit"
)

const floorNode = "floor"

// floor serves a node with only the writes that no offloader can do without, so its time is the API servers' share.
// It translates nothing, and ignores errors, each of which is a stale cache whose next event brings the pod back.
func floor() {
	home, remote := kit.Connect(ctx, os.Getenv("PEERLET_HOME")), kit.Connect(ctx, os.Getenv("PEERLET_REMOTE"))
	queue := workqueue.NewTyped[cache.ObjectName]()
	here, there := inform(home, queue), inform(remote, queue)
	for range clients {
		go func() {
			for key, closed := queue.Get(); !closed; key, closed = queue.Get() {
				twin, _ := there.Pods(key.Namespace).Get(key.Name)
				if pod, err := here.Pods(key.Namespace).Get(key.Name); err == nil {
					_ = step(home, remote, pod, twin)
				}
				queue.Done(key)
			}
		}()
	}
	create(home.CoreV1().Nodes(), kit.StandInNode(floorNode, 512))
	heartbeat(home, floorNode)
}

func inform(c *kit.Cluster, queue workqueue.TypedInterface[cache.ObjectName]) listers.PodLister {
	factory := informers.NewSharedInformerFactory(c, 0)
	add := func(object any) { queue.Add(kit.Must(cache.DeletionHandlingObjectToName(object))) }
	pods := factory.Core().V1().Pods()
	kit.Must(pods.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: add, DeleteFunc: add, UpdateFunc: func(_, object any) { add(object) }}))
	factory.Start(ctx.Done())
	factory.WaitForCacheSync(ctx.Done())
	return pods.Lister()
}

func step(home, remote *kit.Cluster, pod, twin *corev1.Pod) (err error) {
	here, there := home.CoreV1().Pods(pod.Namespace), remote.CoreV1().Pods(pod.Namespace)
	switch leaving := pod.DeletionTimestamp != nil; {
	case twin == nil && !leaving:
		twin = &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, Labels: pod.Labels}, Spec: pod.Spec}
		if twin.Spec.NodeName = ""; len(pod.Spec.Volumes) > 0 {
			deliverToken(home, remote, pod)
		}
		_, err = there.Create(ctx, twin, metav1.CreateOptions{})
	case twin == nil && *pod.DeletionGracePeriodSeconds > 0:
		if err = here.Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0)); len(pod.Spec.Volumes) > 0 {
			err = remote.CoreV1().Secrets(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{})
		}
	case twin == nil:
	case leaving && twin.DeletionTimestamp == nil:
		err = there.Delete(ctx, pod.Name, metav1.DeleteOptions{})
	case !leaving && twin.Status.Phase != pod.Status.Phase:
		running := *pod
		running.Status = twin.Status
		_, err = here.UpdateStatus(ctx, &running, metav1.UpdateOptions{})
	}
	return err
}

// deliverToken makes the two writes that a home token costs.
func deliverToken(home, remote *kit.Cluster, pod *corev1.Pod) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{BoundObjectRef: &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name}}}
	issued := kit.Must(home.CoreV1().ServiceAccounts(pod.Namespace).CreateToken(ctx, pod.Spec.ServiceAccountName, request, metav1.CreateOptions{}))
	_, _ = remote.CoreV1().Secrets(pod.Namespace).Create(ctx, &corev1.Secret{ObjectMeta: named(pod.Name), StringData: map[string]string{"token": issued.Status.Token}}, metav1.CreateOptions{})
}
