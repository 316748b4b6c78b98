package e2e

import (
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelpers "k8s.io/component-helpers/resource"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
)

// A Serial spec counts on having both clusters to itself, but the one before it may have left pods that are stopping, a
// webhook that is not yet back, or a narrower grant, which the shared peering asks about only now and then.
var _ = BeforeEach(func() {
	if !CurrentSpecReport().IsSerial {
		return
	}
	for _, s := range []scope{home, remote} {
		Eventually(s.occupants).Should(BeEmpty())
	}
	var room int64
	for _, node := range remote.workers() {
		room += remote.room(node)
	}
	peering{node: virtualNode}.awaitAllocatable(corev1.ResourceCPU, fmt.Sprint(room*90/100, "m"))
	Eventually(home.API().Offers.Get).WithArguments(ctx, virtualNode, metav1.GetOptions{}).Should(HaveField("Status.Terms.Namespaces", BeEmpty()))
	Eventually(home.in("default").rehearse).WithArguments(blanket).Should(isPlaced)
})

func requestedMilliCPUs(pod *corev1.Pod) int64 {
	return new(resourcehelpers.PodRequests(pod, resourcehelpers.PodResourcesOptions{})[corev1.ResourceCPU]).MilliValue()
}

// occupants names the specs' pods on the workers that are copies or take CPU.
func (s scope) occupants() (names []string) {
	workers := s.workers()
	for _, pod := range s.in("").list("") {
		onWorker := slices.ContainsFunc(workers, func(node corev1.Node) bool { return node.Name == pod.Spec.NodeName })
		if onWorker && pod.Namespace != metav1.NamespaceSystem && (pod.Labels[v1alpha1.LabelHomeNamespace] != "" || requestedMilliCPUs(&pod) > 0) {
			names = append(names, pod.Namespace+"/"+pod.Name)
		}
	}
	return names
}

// workers returns the cluster's real nodes that take pods, whatever taints their passing state has brought them.
func (s scope) workers() []corev1.Node {
	return slices.DeleteFunc(kit.Must(s.CoreV1().Nodes().List(ctx, metav1.ListOptions{})).Items, func(node corev1.Node) bool {
		return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return !strings.HasPrefix(taint.Key, "node.kubernetes.io/") })
	})
}

// room returns the thousandths of a CPU that a node's pods leave.
func (s scope) room(node corev1.Node) int64 {
	room := node.Status.Allocatable.Cpu().MilliValue()
	for _, pod := range s.in("").list("") {
		if pod.Spec.NodeName == node.Name {
			room -= requestedMilliCPUs(&pod)
		}
	}
	return room
}

// crowd runs a tenant that leaves each worker so many thousandths of a CPU, and returns its namespace.
func (s scope) crowd(free int64) scope {
	tenant := s.newNamespace(metav1.ObjectMeta{GenerateName: "crowd-"})
	for _, node := range s.workers() {
		tenant.node = node.Name
		tenant.start(node.Name, milliCPUs(s.room(node)-free))
	}
	return tenant
}

// cordon closes nodes until the spec ends. It waits both times for their taint, which a controller writes later.
func (s scope) cordon(nodes string) {
	GinkgoHelper()
	taints := s.polling("get nodes " + nodes + " --output jsonpath={..taints}")
	s.kubectl("cordon " + nodes)
	DeferCleanup(func() {
		s.kubectl("uncordon " + nodes)
		Eventually(taints).ShouldNot(ContainSubstring(corev1.TaintNodeUnschedulable))
	})
	Eventually(taints).Should(ContainSubstring(corev1.TaintNodeUnschedulable))
}
