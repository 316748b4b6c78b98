package nodeprovider

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/home"
)

var _ = Describe("the node", func() {
	config := &InitConfig{Namespace: "ns", NodeName: "spare"}
	tainted := func(keys ...string) *corev1.Node {
		offer := &v1alpha1.ResourceOffer{}
		for _, key := range keys {
			offer.Spec.Taints = append(offer.Spec.Taints, v1alpha1.Taint{Key: key, Effect: corev1.TaintEffectNoSchedule})
		}
		return describe(config, offer)
	}
	keys := func(node *corev1.Node) (keys []string) {
		for _, taint := range node.Spec.Taints {
			keys = append(keys, taint.Key)
		}
		return keys
	}

	It("loses the taints that the offer drops, and keeps others'", func() {
		node := successor(nil, tainted("old"))
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: "theirs", Effect: corev1.TaintEffectNoSchedule})
		node = withSpec(node, tainted("new"))
		Expect(keys(node)).To(ConsistOf(v1alpha1.TaintKey, "theirs", "new"))
		Expect(withSpec(node, tainted("new"))).To(Equal(node))
	})

	It("keeps its own labels and taint from the offer's", func() {
		node := describe(config, &v1alpha1.ResourceOffer{Spec: v1alpha1.ResourceOfferSpec{
			Labels: v1alpha1.Labels{corev1.LabelHostname: "other", "pool": "spare"},
			Taints: []v1alpha1.Taint{{Key: v1alpha1.TaintKey, Value: "other", Effect: corev1.TaintEffectNoSchedule}},
		}})
		Expect(node.Labels).To(And(HaveKeyWithValue(corev1.LabelHostname, "spare"), HaveKeyWithValue("pool", "spare")))
		Expect(node.Spec.Taints).To(ConsistOf(HaveField("Value", v1alpha1.TaintValue)))
	})

	It("has the provider id of a shared home's namespace", func() {
		h := &home.Cluster{Namespace: "elsewhere"}
		Expect(h.Owns(NewLiqoNodeProvider(&InitConfig{Home: h, NodeName: "spare"}).GetNode(), "spare")).To(BeTrue())
	})

	It("comes back with the cordon and labels that it had, but not its pod range", func() {
		last := successor(nil, tainted())
		last.Labels["team"], last.Spec.Unschedulable, last.Spec.PodCIDR, last.DeletionTimestamp = "a", true, "10.0.0.0/24", new(metav1.Now())
		node := successor(last, tainted())
		Expect(node.Labels).To(HaveKeyWithValue("team", "a"))
		Expect(node.Spec).To(And(HaveField("Unschedulable", true), HaveField("PodCIDR", "")))
		Expect(node.DeletionTimestamp).To(BeNil())
	})
})
