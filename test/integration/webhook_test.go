package integration

import (
	"regexp"
	"strconv"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/test/kit"
)

var rehearsal = metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}

func tolerateAll(pod *corev1.Pod) {
	pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
}

func (p *peer) setPolicy(policy string) {
	object(p.home.CoreV1().Namespaces(), p.namespace).change(func(n *corev1.Namespace) { n.Labels = map[string]string{v1alpha1.LabelOffload: policy} })
}

// admitted returns what the API server makes of a pod that knows nothing of Peerlet.
func (p *peer) admitted(changes ...func(*corev1.Pod)) *corev1.Pod {
	unaware := func(pod *corev1.Pod) { pod.Spec.Tolerations = nil }
	return kit.Must(p.home.CoreV1().Pods(p.namespace).Create(ctx, kit.Pod(p.namespace, "web", "", append([]func(*corev1.Pod){unaware}, changes...)...), rehearsal))
}

// awaitPlaces waits until a scheduler could put such a pod just there: at "home", "away" or both.
func (p *peer) awaitPlaces(want string, changes ...func(*corev1.Pod)) {
	GinkgoHelper()
	virtual := p.node.await()
	Eventually(func() (places string) {
		pod := p.admitted(changes...)
		for i, node := range []*corev1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "real", Labels: map[string]string{corev1.LabelHostname: "real"}}}, virtual} {
			_, repelled := corev1helpers.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations,
				func(taint *corev1.Taint) bool {
					// No controller here lifts the not-ready taint.
					return taint.Key == v1alpha1.TaintKey && taint.Effect == corev1.TaintEffectNoSchedule
				}, false)
			if kit.Must(nodeaffinity.GetRequiredNodeAffinity(pod).Match(node)) && !repelled {
				places += " " + []string{"home", "away"}[i]
			}
		}
		return places
	}).Should(Equal(" " + want))
}

// webhookCalls is the API server's own count.
func webhookCalls(c *kit.Cluster) (calls int) {
	metrics := kit.Must(c.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(ctx))
	for _, found := range regexp.MustCompile(`(?m)^apiserver_admission_webhook_admission_duration_seconds_count\{.*peerlet\.dev.* (\d+)$`).FindAllSubmatch(metrics, -1) {
		calls += kit.Must(strconv.Atoi(string(found[1])))
	}
	return calls
}

// Every process's webhook sees all of its cluster, so these specs take turns in one that no other has as its home.
var _ = Describe("The webhook", Ordered, ContinueOnFailure, func() {
	var (
		p            *peer
		process      *gexec.Session
		registration handle[*admissionv1.MutatingWebhookConfiguration]
	)
	BeforeEach(func() {
		p = newPeer(peer{home: thirdCluster}).withOffer()
		registration = object(p.home.AdmissionregistrationV1().MutatingWebhookConfigurations(), home.WebhookName(p.system))
		DeferCleanup(func() {
			p.setPolicy("")
			Expect(cluster.IgnoreNotFound(registration.client.Delete(ctx, registration.name, metav1.DeleteOptions{}))).To(Succeed())
		})
		process = p.command()
		p.awaitPlaces("home", tolerateAll)
	})

	It("places pods by their namespace's policy, and breaks none", func() {
		mounts := func(class string) func(*corev1.Pod) { return mounting(p.newClaim(unique("data"), class).name) }
		local, distant := mounts("local"), mounts(v1alpha1.StorageClass)
		serving := func(pod *corev1.Pod) { pod.Labels["app"] = "db" }
		calling := func(pod *corev1.Pod) { pod.Spec.Containers[0].Args = []string{"--store=db:5432"} }
		create(p.home.CoreV1().Services(p.namespace), &corev1.Service{
			ObjectMeta: named("db"), Spec: corev1.ServiceSpec{Selector: map[string]string{"app": "db"}, Ports: []corev1.ServicePort{{Port: 5432}}},
		})
		p.awaitPlaces("home")
		for _, policy := range []string{v1alpha1.OffloadAllow, v1alpha1.OffloadBurst} {
			By(policy)
			p.setPolicy(policy)
			p.awaitPlaces("home away")
			p.awaitPlaces("home away", distant)
			p.awaitPlaces("home away", distant, serving) // its volume cannot be at home
			p.awaitPlaces("home", local)
			p.awaitPlaces("home", local, tolerateAll)
			p.awaitPlaces("home", serving)
			p.awaitPlaces("home", calling)
		}
		reluctant := HaveField("Spec.Taints", ContainElement(HaveField("Effect", corev1.TaintEffectPreferNoSchedule)))
		p.node.await(reluctant)
		Eventually(p.admitted).Should(HaveField("Spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution", HaveLen(1)))

		By("a pod network")
		p.addTunnel()
		p.setTunnel(v1alpha1.Connected, "")
		p.node.await(beReady())
		p.awaitPlaces("home away", serving)

		By(v1alpha1.OffloadAlways)
		p.setPolicy(v1alpha1.OffloadAlways)
		p.awaitPlaces("away")
		p.node.await(Not(reluctant))
	})

	It("is called only for the pods that it may have to change", func() {
		calls := func(pods ...func(*corev1.Pod)) int {
			before := webhookCalls(p.home)
			for _, change := range pods {
				p.admitted(change)
			}
			return webhookCalls(p.home) - before
		}
		asking := func(pod *corev1.Pod) {
			pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}, {Key: v1alpha1.TaintKey, Operator: corev1.TolerationOpExists}}
		}
		daemon := func(pod *corev1.Pod) { tolerateAll(pod); ownedBy("apps/v1", "DaemonSet", "agent")(pod) }
		bound := func(pod *corev1.Pod) { tolerateAll(pod); boundTo(p.node)(pod) }
		Expect(calls(kit.Once, asking, daemon, bound)).To(BeZero())
		Expect(calls(tolerateAll)).To(Equal(1))
		p.setPolicy(v1alpha1.OffloadAllow)
		p.awaitPlaces("home away")
		Expect(calls(daemon, bound)).To(BeZero())
		Expect(calls(kit.Once, tolerateAll)).To(Equal(2))
	})

	It("gives the class peerlet to claims that name none, under always", func() {
		class := func(chosen *string) *string {
			claim := claimOf("data", "")
			claim.Spec.StorageClassName = chosen
			return kit.Must(p.home.CoreV1().PersistentVolumeClaims(p.namespace).Create(ctx, claim, rehearsal)).Spec.StorageClassName
		}
		// The API server would pass over an answer that a busy machine delays.
		registration.change(func(c *admissionv1.MutatingWebhookConfiguration) {
			for i := range c.Webhooks {
				c.Webhooks[i].TimeoutSeconds = new(int32(30))
			}
		})
		usual := create(p.home.StorageV1().StorageClasses(), &storagev1.StorageClass{
			ObjectMeta:  metav1.ObjectMeta{Name: unique("usual"), Annotations: map[string]string{"storageclass.kubernetes.io/is-default-class": "true"}},
			Provisioner: "example.com/disks",
		})
		p.setPolicy(v1alpha1.OffloadAllow)
		Eventually(class).WithArguments((*string)(nil)).Should(HaveValue(Equal(usual.name)))
		p.setPolicy(v1alpha1.OffloadAlways)
		Eventually(class).WithArguments((*string)(nil)).Should(HaveValue(Equal(v1alpha1.StorageClass)))
		for _, chosen := range []string{usual.name, ""} {
			Expect(class(&chosen)).To(HaveValue(Equal(chosen)))
		}
		usual.delete()
		Consistently(class).WithArguments((*string)(nil)).Should(HaveValue(Equal(v1alpha1.StorageClass)))
	})

	It("fails open, passes to another process, and goes with the last", func() {
		p.setPolicy(v1alpha1.OffloadAlways)
		p.awaitPlaces("away")
		freeze(process)
		within(3*time.Second, "a pod while the webhook hangs", func() { Expect(p.admitted().Spec.Affinity).To(BeNil()) })
		process.Kill().Wait(patience)
		Expect(p.admitted().Spec.Affinity).To(BeNil())

		successor := kit.Start(p.args()...)
		p.awaitPlaces("away")
		removed := registration.await().UID
		registration.delete()
		registration.await(HaveField("UID", Not(Equal(removed))))
		Eventually(successor.Terminate()).Should(gexec.Exit(0))
		Expect(registration.exists()).To(BeFalse())
	})
})
