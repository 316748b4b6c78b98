package capacity

import (
	"math/rand/v2"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
)

var _ = Describe("groups", func() {
	byPool := func(change func(*spec)) *v1alpha1.ResourceOffer {
		offer := &v1alpha1.ResourceOffer{ObjectMeta: metav1.ObjectMeta{Name: "spare"}, Spec: spec{GroupBy: []v1alpha1.LabelName{"pool"}}}
		change(&offer.Spec)
		return offer
	}
	amounts := func(groups []Group, name corev1.ResourceName) map[string]string {
		out := map[string]string{}
		for _, group := range groups {
			if quantity, ok := group.Resources[name]; ok {
				out[group.Name] = quantity.String()
			}
		}
		return out
	}
	a, b := label("pool", "a"), label("pool", "b")

	It("have their own nodes' capacity, labels and taints", func() {
		offer := byPool(func(s *spec) {
			s.PodDefaults.Tolerations = []corev1.Toleration{{Key: "gpu", Operator: corev1.TolerationOpExists}}
		})
		gpu := taint(corev1.TaintEffectNoSchedule)
		groups := Groups(offer, with(node("1", "cpu=2", a, gpu), node("2", "cpu=3", a), node("3", "cpu=4", b, gpu), node("4", "cpu=1")))
		Expect(amounts(groups, "cpu")).To(Equal(map[string]string{"spare-a": "5", "spare-b": "4", GroupName("spare", offer.Spec.GroupBy, nil): "1"}))
		Expect(groups).To(ContainElements(
			And(HaveField("Labels", HaveKeyWithValue("pool", "a")), HaveField("Taints", BeEmpty())),
			And(HaveField("Labels", HaveKeyWithValue("pool", "b")), HaveField("Taints", ConsistOf(HaveField("Key", "gpu"))))))
	})

	It("share hard in proportion, and lose no unit to rounding", func() {
		groups := Groups(byPool(func(s *spec) { s.ResourceQuota = hard("cpu=4 example.com/gpu=1") }), with(node("1", "cpu=2 example.com/gpu=1", a), node("2", "cpu=6 example.com/gpu=1", b)))
		Expect(amounts(groups, "cpu")).To(Equal(map[string]string{"spare-a": "1333m", "spare-b": "2667m"}))
		Expect(amounts(groups, "example.com/gpu")).To(Equal(map[string]string{"spare-a": "0", "spare-b": "1"}))
	})

	It("outlast their nodes when autoscaled, each with its own devices", func() {
		offer := byPool(func(s *spec) { s.Autoscaled, s.ResourceQuota = true, hard("example.com/gpu=8") })
		for _, group := range Groups(offer, with(node("1", "cpu=2", a), node("2", "cpu=2 example.com/gpu=1", b))) {
			offer.Status.Groups = append(offer.Status.Groups, group.Group)
		}
		Expect(amounts(Groups(offer, with(node("1", "cpu=2", a))), "example.com/gpu")).To(Equal(map[string]string{"spare-b": "8"}))
		offer.Spec.Autoscaled = false
		Expect(Groups(offer, with(node("1", "cpu=2", a)))).To(HaveLen(1))
	})

	It("are squeezed to our pods' requests plus the largest gap", func() {
		facts := with(node("1", "cpu=8"), node("2", "cpu=8"))
		facts.Requested, facts.Ours = map[string]corev1.ResourceList{"1": list("cpu=4"), "2": list("cpu=4")}, map[string]corev1.ResourceList{"1": list("cpu=3"), "2": list("cpu=2")}
		group := single(spec{}, facts)
		Expect([]string{group.Resources.Cpu().String(), new(group.Squeezed()).Cpu().String()}).To(Equal([]string{"8", "7"}))
	})

	It("get valid and distinct names", func() {
		random, seen := rand.New(rand.NewPCG(uint64(GinkgoRandomSeed()), 0)), map[string]string{}
		values := []string{"", "a", "A", "a-b", "a.b", "a_b", "b", strings.Repeat("x", 63), strings.Repeat("x", 62) + "y"}
		for range 2000 {
			peering := []string{"spare", "s.t", strings.Repeat("p", 63)}[random.IntN(3)]
			keys, selector := []v1alpha1.LabelName{"k", "l"}[:1+random.IntN(2)], map[string]string{}
			identity := peering + strconv.Itoa(len(keys))
			for _, key := range keys {
				selector[string(key)] = values[random.IntN(len(values))]
				identity += "/" + selector[string(key)]
			}
			name := GroupName(peering, keys, selector)
			Expect(append(validation.IsDNS1123Subdomain(name), validation.IsValidLabelValue(name)...)).To(BeEmpty(), name)
			Expect(name).NotTo(Equal(peering))
			Expect(seen[name]).To(BeElementOf("", identity))
			seen[name] = identity
		}
	})
})
