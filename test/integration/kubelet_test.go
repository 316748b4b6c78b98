package integration

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/test/kit"
)

// pod is a home pod on a peer's node. Its methods play the remote scheduler and kubelet.
type pod struct {
	handle[*corev1.Pod]
	peer      *peer
	namespace string
	uid       types.UID
}

// submit creates a pod at home.
func (p *peer) submit(name string, changes ...func(*corev1.Pod)) pod {
	GinkgoHelper()
	o := kit.Pod(p.namespace, name, p.name, changes...)
	pods := p.home.CoreV1().Pods(o.Namespace)
	return pod{object(pods, name), p, o.Namespace, kit.Must(pods.Create(ctx, o, metav1.CreateOptions{})).UID}
}

// run is submit and start.
func (p *peer) run(name string, changes ...func(*corev1.Pod)) pod {
	GinkgoHelper()
	return p.submit(name, changes...).start()
}

// catchUp runs one more pod. Earlier pods have had their turn by then, so what has not happened to them is telling.
func (p *peer) catchUp() {
	GinkgoHelper()
	p.run(unique("later"))
}

// states returns every state that a copy of the pod has had.
func (p pod) states() (states []*corev1.Pod) {
	for _, state := range p.peer.copies.all() {
		if remote.HomeUID(state) == p.uid {
			states = append(states, state)
		}
	}
	return states
}

// runs counts the copies that the pod has ever had.
func (p pod) runs() int {
	uids := sets.Set[types.UID]{}
	for _, state := range p.states() {
		uids.Insert(state.UID)
	}
	return len(uids)
}

// twin waits until the pod has had a copy.
func (p pod) twin() handle[*corev1.Pod] {
	GinkgoHelper()
	Eventually(p.states).ShouldNot(BeEmpty(), func() string {
		state, _ := p.get()
		return "no remote copy of " + p.name + ": " + state.Status.Message
	})
	return object(p.peer.remote.CoreV1().Pods(p.states()[0].Namespace), p.name)
}

// launch binds and runs the copy.
func (p pod) launch() {
	GinkgoHelper()
	twin := p.twin()
	binding := &corev1.Binding{ObjectMeta: named(p.name), Target: corev1.ObjectReference{Name: p.peer.worker.name}}
	Expect(p.peer.remote.CoreV1().Pods(p.states()[0].Namespace).Bind(ctx, binding, metav1.CreateOptions{})).To(Succeed())
	twin.changeStatus(kit.Run)
}

// start is launch, and returns once the pod is Running at home.
func (p pod) start() pod {
	GinkgoHelper()
	p.launch()
	p.await(bePhase(corev1.PodRunning))
	return p
}

func (p pod) exit(code int32) {
	GinkgoHelper()
	p.twin().changeStatus(func(twin *corev1.Pod) { kit.Exit(twin, code) })
}

// terminate waits until the copy is told to stop, and then exits with 0 and removes it.
func (p pod) terminate() {
	GinkgoHelper()
	p.twin().await(beDeleting())
	p.exit(0)
	// A finished pod goes at its next deletion, which may be the product's.
	_ = p.twin().client.Delete(ctx, p.name, *metav1.NewDeleteOptions(0))
	p.twin().awaitGone()
}

// expectUndisturbed checks that the pod runs at home, and that its one copy has never been told to stop.
func (p pod) expectUndisturbed() {
	GinkgoHelper()
	Expect(p.get()).To(And(bePhase(corev1.PodRunning), Not(beDeleting())))
	Expect(p.twin().get()).To(And(bePhase(corev1.PodRunning), Not(beDeleting())))
	Expect(p.runs()).To(Equal(1))
}

// evict asks as `kubectl drain` does.
func evict(c *kit.Cluster, namespace, name string) {
	GinkgoHelper()
	Expect(c.PolicyV1().Evictions(namespace).Evict(ctx, &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}})).To(Succeed())
}

// removeNamespace deletes a remote namespace, and plays its controller.
func (p *peer) removeNamespace(name string) {
	GinkgoHelper()
	core := p.remote.CoreV1()
	namespace := object(core.Namespaces(), name)
	namespace.delete()
	for _, resource := range []string{"pods", "configmaps", "secrets", "services", "serviceaccounts"} {
		Expect(core.RESTClient().Delete().Namespace(name).Resource(resource).Body(metav1.NewDeleteOptions(0)).Do(ctx).Error()).To(Succeed())
	}
	namespace.write(func(n *corev1.Namespace) { n.Spec.Finalizers = nil }, core.Namespaces().Finalize)
	namespace.awaitGone()
}

func withToken(pod *corev1.Pod) { pod.Spec.AutomountServiceAccountToken = new(true) }

// publishCA makes the ConfigMap that a pod withToken mounts.
func (p *peer) publishCA() {
	create(p.home.CoreV1().ConfigMaps(p.namespace), &corev1.ConfigMap{ObjectMeta: named("kube-root-ca.crt"), Data: map[string]string{"ca.crt": "home"}})
}

func mapping(home, remote string) func(*v1alpha1.ResourceOfferSpec) {
	return func(spec *v1alpha1.ResourceOfferSpec) {
		spec.NamespaceMap = map[string]v1alpha1.NamespaceName{home: v1alpha1.NamespaceName(remote)}
	}
}
