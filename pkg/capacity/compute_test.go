package capacity

import (
	"math/rand/v2"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
)

type spec = v1alpha1.ResourceOfferSpec

// list reads "cpu=4 pods=10".
func list(text string) corev1.ResourceList {
	out := corev1.ResourceList{}
	for pair := range strings.FieldsSeq(text) {
		name, amount, _ := strings.Cut(pair, "=")
		out[corev1.ResourceName(name)] = resource.MustParse(amount)
	}
	return out
}

func node(name, allocatable string, changes ...func(*corev1.Node)) *corev1.Node {
	n := &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{}},
		Status:     corev1.NodeStatus{Allocatable: list(allocatable), Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	}
	for _, change := range changes {
		change(n)
	}
	return n
}

func label(key, value string) func(*corev1.Node) {
	return func(n *corev1.Node) { n.Labels[key] = value }
}
func cordon(n *corev1.Node) { n.Spec.Unschedulable = true }
func down(n *corev1.Node)   { n.Status.Conditions[0].Status = corev1.ConditionUnknown }

func taint(effect corev1.TaintEffect) func(*corev1.Node) {
	return func(n *corev1.Node) { n.Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: effect}} }
}

func pressed(n *corev1.Node) {
	n.Status.Conditions = append(n.Status.Conditions, corev1.NodeCondition{Type: corev1.NodeDiskPressure, Status: corev1.ConditionTrue})
}

func with(nodes ...*corev1.Node) Facts { return Facts{NodesKnown: true, Nodes: nodes} }

func quotas(lists ...string) (facts Facts) {
	for _, text := range lists {
		facts.Quotas = append(facts.Quotas, list(text))
	}
	return facts
}

func single(offer spec, facts Facts) Group {
	groups := Groups(&v1alpha1.ResourceOffer{ObjectMeta: metav1.ObjectMeta{Name: "spare"}, Spec: offer}, facts)
	Expect(groups).To(ConsistOf(HaveField("Name", "spare")))
	return groups[0]
}

func hard(text string) v1alpha1.Quota { return v1alpha1.Quota{Hard: list(text)} }

var _ = Describe("an offer without groups", func() {
	DescribeTable("offers", func(offer spec, facts Facts, want string) {
		offered := single(offer, facts).Resources
		for name, quantity := range list(want) {
			Expect(offered).To(HaveKey(name))
			Expect(quantity.Cmp(offered[name])).To(BeZero(), "%s is %s", name, offered.Name(name, resource.DecimalSI))
		}
	},
		Entry("the share of all nodes", spec{SharePercentage: new(int32(90))}, with(node("a", "cpu=4 memory=10Gi pods=110"), node("b", "cpu=6")), "cpu=9 memory=9Gi pods=99"),
		Entry("what tenants leave", spec{}, Facts{NodesKnown: true, Nodes: with(node("a", "cpu=4")).Nodes, Requested: map[string]corev1.ResourceList{"a": list("cpu=1500m")}}, "cpu=2500m"),
		Entry("no debt of an overbooked node", spec{}, Facts{NodesKnown: true, Nodes: with(node("a", "cpu=4"), node("b", "cpu=2")).Nodes, Requested: map[string]corev1.ResourceList{"a": list("cpu=9")}}, "cpu=2"),
		Entry("nothing of cordoned, down, tainted or virtual nodes", spec{},
			with(node("a", "cpu=1", cordon), node("b", "cpu=1", down), node("c", "cpu=1", taint(corev1.TaintEffectNoSchedule)), node("d", "cpu=1", label("type", "virtual-kubelet"))), "cpu=0 pods=0"),
		Entry("a node whose taint is a preference", spec{}, with(node("a", "cpu=1", taint(corev1.TaintEffectPreferNoSchedule))), "cpu=1"),
		Entry("a node that the defaults tolerate", spec{PodDefaults: v1alpha1.PodDefaults{Tolerations: []corev1.Toleration{{Key: "gpu", Operator: corev1.TolerationOpExists}}}},
			with(node("a", "cpu=1", taint(corev1.TaintEffectNoSchedule))), "cpu=1"),
		Entry("only selected nodes", spec{NodeSelector: v1alpha1.Labels{"pool": "spare"}}, with(node("a", "cpu=1", label("pool", "spare")), node("b", "cpu=8")), "cpu=1"),
		Entry("the only GPU", spec{SharePercentage: new(int32(90))}, with(node("a", "example.com/gpu=1")), "example.com/gpu=1"),
		Entry("no GPU at a share of zero", spec{SharePercentage: new(int32(0))}, with(node("a", "example.com/gpu=1")), "example.com/gpu=0"),
		Entry("at most hard, under either name", spec{ResourceQuota: hard("requests.cpu=2 pods=500")}, with(node("a", "cpu=4 pods=110")), "cpu=2 pods=110"),
		Entry("hard when autoscaled, even GPUs of no node", spec{Autoscaled: true, ResourceQuota: hard("cpu=64 example.com/gpu=8")}, with(node("a", "cpu=1")), "cpu=64 example.com/gpu=8 memory=1Pi"),
		Entry("the quota when nodes cannot be read", spec{}, quotas("cpu=3", "cpu=2"), "cpu=5 pods=100k"),
		Entry("the lower of quota and hard", spec{ResourceQuota: hard("cpu=4 pods=9")}, quotas("cpu=3 pods=10"), "cpu=3 pods=9"),
		Entry("ample CPU beside a quota of GPUs only", spec{}, quotas("example.com/gpu=2"), "example.com/gpu=2 cpu=100k"),
		Entry("ample CPU if one namespace has no bound", spec{}, quotas("cpu=3", ""), "cpu=100k"),
	)

	It("takes only what bounds requests from a quota", func() {
		Expect(Requests(list("requests.cpu=4 cpu=3 limits.cpu=1 count/pods=7 count/jobs.batch=1 services=2 requests.storage=1Gi requests.example.com/gpu=2 fast.storageclass.storage.k8s.io/requests.storage=1Gi"))).
			To(Equal(list("cpu=3 pods=7 example.com/gpu=2")))
	})

	It("shares the labels that all nodes agree on, cordoned ones too", func() {
		arm, zone := label(corev1.LabelArchStable, "arm64"), corev1.LabelTopologyZone
		Expect(single(spec{}, with(node("a", "", arm, label(zone, "x"), cordon), node("b", "", arm, label(zone, "y")))).Labels).
			To(Equal(map[string]string{corev1.LabelArchStable: "arm64"}))
	})

	It("reports a pressure only if every usable node does", func() {
		Expect(single(spec{}, with(node("a", "", pressed), node("b", ""))).Pressures).To(BeEmpty())
		Expect(single(spec{}, with(node("a", "", pressed), node("b", "", cordon))).Pressures).To(ConsistOf(corev1.NodeDiskPressure))
		Expect(single(spec{}, with()).Pressures).To(BeEmpty())
	})

	It("never offers more than is free, nor more when a tenant asks for more", func() {
		random := rand.New(rand.NewPCG(uint64(GinkgoRandomSeed()), 0))
		cpus := func(n int) string { return "cpu=" + strconv.Itoa(n) + "m" }
		for range 500 {
			facts, free := Facts{NodesKnown: true, Requested: map[string]corev1.ResourceList{}}, 0
			for i := range 1 + random.IntN(5) {
				size, taken := random.IntN(64000), random.IntN(64000)
				facts.Nodes, facts.Requested[strconv.Itoa(i)] = append(facts.Nodes, node(strconv.Itoa(i), cpus(size))), list(cpus(taken))
				free += max(0, size-taken)
			}
			offer := spec{SharePercentage: new(random.Int32N(101))}
			before := single(offer, facts).Resources
			Expect(before.Cpu().MilliValue()).To(BeNumerically("~", free/2, (free+1)/2))
			Add(facts.Requested["0"], list(cpus(random.IntN(4000))))
			after := single(offer, facts).Resources
			Expect(after.Cpu().MilliValue()).To(BeNumerically("<=", before.Cpu().MilliValue()))
		}
	})
})
