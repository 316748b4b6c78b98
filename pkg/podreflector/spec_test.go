package podreflector

import (
	"os"
	"reflect"
	"regexp"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/randfill"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/remote"
)

func somewhere() destination {
	return destination{
		node: "spare", nodeIP: "192.0.2.1", namespace: "shop-abc", labels: remote.Origin{HomeID: "home", Peering: "spare"}.Labels("shop"),
		offer:          &v1alpha1.ResourceOfferSpec{},
		homeNamespaces: func(labels.Selector) []string { return []string{"selected"} },
	}
}

// documented returns what the manual's table says happens to each field of PodSpec.
func documented() map[string]string {
	text, err := os.ReadFile("../../docs/pods.md")
	Expect(err).NotTo(HaveOccurred())
	fates := map[string]string{}
	for _, row := range regexp.MustCompile(`(?m)^\| (.*) \| (Copied|Translated|Left at home|Refused) \|`).FindAllStringSubmatch(string(text), -1) {
		for _, name := range regexp.MustCompile("`(\\w+)`").FindAllStringSubmatch(row[1], -1) {
			fates[name[1]] = row[2]
		}
	}
	return fates
}

var _ = Describe("a translated spec", func() {
	It("treats every field of PodSpec as the manual says", func() {
		fates, kind := documented(), reflect.TypeFor[corev1.PodSpec]()
		filler := randfill.NewWithSeed(GinkgoRandomSeed()).NilChance(0).NumElements(1, 2).MaxDepth(9)
		for range 20 {
			home := &corev1.Pod{}
			filler.Fill(&home.Spec)
			before := home.DeepCopy()
			twin := translate(home, somewhere())
			Expect(home).To(Equal(before), "the home pod is shared, and must not change")
			for i := range kind.NumField() {
				name, had, has := jsonName(kind.Field(i)), reflect.ValueOf(home.Spec).Field(i), reflect.ValueOf(twin.Spec).Field(i)
				switch fates[name] {
				case "Copied":
					Expect(has.Interface()).To(Equal(had.Interface()), name)
				case "Left at home":
					Expect(has.IsZero()).To(BeTrue(), name)
				case "Refused":
					alone := &corev1.Pod{Spec: corev1.PodSpec{Tolerations: []corev1.Toleration{{Key: v1alpha1.TaintKey}}}}
					reflect.ValueOf(&alone.Spec).Elem().Field(i).Set(had)
					Expect(Refusal(alone, &corev1.Namespace{}, &v1alpha1.ResourceOfferSpec{})).To(ContainSubstring(name))
				default:
					Expect(fates).To(HaveKeyWithValue(name, "Translated"), "decide what happens to this field, and add it to the table")
				}
			}
		}
	})

	DescribeTable("leaves home only if it asked to", func(toleration corev1.Toleration, label, owner, cause string) {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Tolerations: []corev1.Toleration{toleration}}}
		pod.OwnerReferences = []metav1.OwnerReference{{Kind: owner, Controller: new(true)}}
		namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{v1alpha1.LabelOffload: label}}}
		Expect(Refusal(pod, namespace, &v1alpha1.ResourceOfferSpec{})).To(MatchRegexp(cause))
	},
		Entry("by the taint's key", corev1.Toleration{Key: v1alpha1.TaintKey}, "", "Job", "^$"),
		Entry("by its namespace", corev1.Toleration{}, "allow", "Job", "^$"),
		Entry("not by tolerating everything", corev1.Toleration{Operator: corev1.TolerationOpExists}, "", "Job", "has not asked"),
		Entry("not by an unknown label value", corev1.Toleration{}, "false", "Job", "has not asked"),
		Entry("never for a DaemonSet", corev1.Toleration{Key: v1alpha1.TaintKey}, "always", "DaemonSet", "never offloaded"),
	)

	It("takes none of our own keys from the user, and removes only the keys that it copied", func() {
		home := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "uid", Labels: map[string]string{"a": "1", v1alpha1.LabelOrigin: "forged"}, Annotations: map[string]string{v1alpha1.AnnotationHomeUID: "forged"}}}
		twin := translate(home, somewhere())
		Expect(remote.HomeUID(twin)).To(BeEquivalentTo("uid"))
		Expect(twin.Labels).To(HaveKeyWithValue(v1alpha1.LabelOrigin, somewhere().labels[v1alpha1.LabelOrigin]))
		twin.Labels["lenders"], home.Labels = "2", map[string]string{"b": "3"}
		twin = withMetadata(twin, home, somewhere())
		Expect(twin.Labels).To(And(HaveKey("lenders"), HaveKey("b"), Not(HaveKey("a"))))
		Expect(withMetadata(twin, home, somewhere())).To(BeNil())
	})

	DescribeTable("names the API server's variable once in a container, so that no webhook adds the lender's", func(own []corev1.EnvVar, value string) {
		twin := translate(&corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Env: own}}}}, somewhere())
		Expect(twin.Spec.Containers[0].Env).To(ConsistOf(corev1.EnvVar{Name: "KUBERNETES_SERVICE_HOST", Value: value}))
	},
		Entry("as its sources give it", nil, "$(KUBERNETES_SERVICE_HOST)"),
		Entry("or as it does itself", []corev1.EnvVar{{Name: "KUBERNETES_SERVICE_HOST", Value: "own"}}, "own"),
	)

	It("names the fields that a remote drops, and tries no kept one again", func() {
		var kept keptFields
		sent := corev1.PodSpec{HostUsers: new(false), Containers: []corev1.Container{{Name: "a", RestartPolicy: new(corev1.ContainerRestartPolicyAlways)}}}
		stored := corev1.PodSpec{Containers: []corev1.Container{{Name: "a"}}}
		Expect(kept.learn(kept.untried(&sent), &stored)).To(Equal("Container.restartPolicy, PodSpec.hostUsers"))
		Expect(kept.untried(&stored)).To(BeEmpty())
		Expect(kept.untried(&sent)).To(HaveLen(2))
	})
})
