package webhook

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	podsecurity "k8s.io/pod-security-admission/policy"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
)

var _ = Describe("a new pod", func() {
	type change = func(*corev1.Pod)
	plain := func(*corev1.Pod) {}
	served := func(pod *corev1.Pod) { pod.Labels = map[string]string{"app": "db"} }
	blanket := func(pod *corev1.Pod) {
		pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	}
	asking := func(pod *corev1.Pod) {
		pod.Spec.Tolerations = []corev1.Toleration{{Key: v1alpha1.TaintKey, Operator: corev1.TolerationOpExists}}
	}
	claim := func(name string) change {
		return func(pod *corev1.Pod) {
			pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}}}
		}
	}
	calling := func(url string) change {
		return func(pod *corev1.Pod) { pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "URL", Value: url}} }
	}
	both := func(a, b change) change { return func(pod *corev1.Pod) { a(pod); b(pod) } }

	security, err := podsecurity.NewEvaluator(podsecurity.DefaultChecks(), nil)
	BeforeEach(func() { Expect(err).NotTo(HaveOccurred()) })

	// The peer "plain" has no pod network.
	DescribeTable("can be scheduled", func(policy string, change change, want ...string) {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main"}}}}
		change(pod)
		offer := func(name string) *v1alpha1.ResourceOffer {
			return &v1alpha1.ResourceOffer{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1alpha1.ResourceOfferSpec{PodSecurity: "baseline"}}
		}
		tunnel := func(backend v1alpha1.Backend) *v1alpha1.TunnelEndpoint {
			return &v1alpha1.TunnelEndpoint{Spec: v1alpha1.TunnelEndpointSpec{Backend: backend}}
		}
		place(pod, facts{
			security: security,
			service: func(namespace, name string) *corev1.Service {
				return map[string]*corev1.Service{"shop/db": {}, "data/cache": {}, "default/kubernetes": {}}[namespace+"/"+name]
			},
			namespace:   &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", Labels: map[string]string{v1alpha1.LabelOffload: policy}}},
			peers:       []peer{{offer("plain"), nil}, {offer("routed"), tunnel(v1alpha1.BackendRouted)}, {offer("wireguard"), tunnel(v1alpha1.BackendWireGuard)}},
			services:    []*corev1.Service{{ObjectMeta: metav1.ObjectMeta{Name: "db"}, Spec: corev1.ServiceSpec{Selector: map[string]string{"app": "db"}}}},
			remoteClaim: func(name string) bool { return name == "remote" },
		})
		var fits []string
		for _, name := range []string{"home", "plain", "routed", "wireguard"} {
			node := &corev1.Node{}
			if name != "home" {
				node.Labels = map[string]string{v1alpha1.LabelPeering: name}
			}
			taint := &corev1.Taint{Key: v1alpha1.TaintKey, Value: v1alpha1.TaintValue, Effect: corev1.TaintEffectNoSchedule}
			matches, err := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)
			Expect(err).NotTo(HaveOccurred())
			if matches && (name == "home" || corev1helpers.TolerationsTolerateTaint(klog.Background(), pod.Spec.Tolerations, taint, false)) {
				fits = append(fits, name)
			}
		}
		Expect(fits).To(Equal(want))
	},
		Entry("at home without a label", "", plain, "home"),
		Entry("at home if it only tolerates everything", "", blanket, "home"),
		Entry("anywhere if it asks", "", asking, "home", "plain", "routed", "wireguard"),
		Entry("anywhere under allow", "allow", plain, "home", "plain", "routed", "wireguard"),
		Entry("anywhere under burst", "burst", plain, "home", "plain", "routed", "wireguard"),
		Entry("only remotely under always", "always", served, "plain", "routed", "wireguard"),
		Entry("where there is a network if behind a Service", "allow", served, "home", "routed", "wireguard"),
		Entry("where a Service that it names leads home", "burst", calling("postgres://db:5432"), "home", "wireguard"),
		Entry("the same for a Service of another namespace", "allow", calling("cache.data.svc.cluster.local"), "home", "wireguard"),
		Entry("anywhere if it names only the API server and strangers", "allow", calling("kubernetes.default cache.example.com"), "home", "plain", "routed", "wireguard"),
		Entry("anywhere if it asks, though behind a Service", "allow", both(served, asking), "home", "plain", "routed", "wireguard"),
		Entry("at home with a home volume", "allow", claim("local"), "home"),
		Entry("at home with a home volume, though it tolerates everything", "burst", both(claim("local"), blanket), "home"),
		Entry("anywhere with a remote volume", "allow", claim("remote"), "home", "plain", "routed", "wireguard"),
		Entry("at home on the host's network", "allow", func(pod *corev1.Pod) { pod.Spec.HostNetwork = true }, "home"),
		Entry("at home if the remote's Pod Security would refuse it", "allow", func(pod *corev1.Pod) {
			pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{Privileged: new(true)}
		}, "home"),
	)

	DescribeTable("with only a CPU request is admitted", func(terms v1alpha1.Terms, want bool) {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceCPU: {}}}}}}}
		asking(pod)
		offer := &v1alpha1.ResourceOffer{Spec: v1alpha1.ResourceOfferSpec{PodSecurity: "baseline"}, Status: v1alpha1.ResourceOfferStatus{Terms: terms}}
		Expect(facts{security: security, namespace: &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop"}}}.admits(offer, pod)).To(Equal(want))
	},
		Entry("by terms that it meets", v1alpha1.Terms{Namespaces: []string{"shop"}, Required: []string{"requests.cpu"}}, true),
		Entry("not outside the granted namespaces", v1alpha1.Terms{Namespaces: []string{"batch"}}, false),
		Entry("not under a quota on memory", v1alpha1.Terms{Required: []string{"requests.memory"}}, false),
		Entry("not under a quota on limits", v1alpha1.Terms{Required: []string{"limits.cpu"}}, false),
		Entry("not at the restricted level", v1alpha1.Terms{PodSecurity: "restricted"}, false),
	)
})
