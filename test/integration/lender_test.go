package integration

import (
	"net/http"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/capacity"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/vnode"
	"peerlet.dev/peerlet/test/kit"
)

var _ = Describe("A peering", func() {
	It("publishes what a quota requires, and follows nodes once it may read them", func() {
		p, lent := offered(), newNamespace(remoteCluster, unique("lent"))
		create(p.remote.CoreV1().ResourceQuotas(lent), &corev1.ResourceQuota{ObjectMeta: named("quota"), Spec: corev1.ResourceQuotaSpec{Hard: cpus("2")}})
		p.changeOffer(mapping(p.namespace, lent))
		p.toRemote.on("^GET /api/v1/nodes", refuse(http.StatusForbidden))
		p.serve()
		p.node.await(haveAllocatable(corev1.ResourceCPU, "2"))
		p.offer.await(HaveField("Status.Terms.Required", ConsistOf("requests.cpu")))
		p.toRemote.mend()
		p.node.await(haveAllocatable(corev1.ResourceCPU, "9"))
	})

	It("requires nothing for a quota with a scope, or in a namespace that is lent no more", func() {
		p, lent := newPeer(peer{}), newNamespace(remoteCluster, unique("lent"))
		quotas := p.remote.CoreV1().ResourceQuotas(lent)
		create(quotas, &corev1.ResourceQuota{ObjectMeta: named("all"), Spec: corev1.ResourceQuotaSpec{Hard: cpus("2")}})
		create(quotas, kit.Set(&corev1.ResourceQuota{ObjectMeta: named("some")}, "spec: {hard: {memory: 1Gi}, scopes: [Terminating]}"))
		watcher := capacity.NewWatcher(ctx, &remote.Cluster{Connection: p.remote.Connection, Origin: p.origin()}, func(time.Duration) {})
		required := func(namespaces map[string]v1alpha1.NamespaceName) []string {
			spec := &v1alpha1.ResourceOfferSpec{Autoscaled: true, NamespaceMap: namespaces}
			kit.Must(watcher.Facts(ctx, spec))
			return watcher.Terms(spec).Required
		}
		Expect(required(map[string]v1alpha1.NamespaceName{p.namespace: v1alpha1.NamespaceName(lent)})).To(ConsistOf("requests.cpu"))
		Expect(required(nil)).To(BeEmpty())
	})

	It("counts as removed if it went while unpeer waited for an answer", func() {
		p := served()
		web := p.run("web")
		command := kit.Program("unpeer "+p.name+" --namespace "+p.system+" --home", p.home.Kubeconfig)
		answer := kit.Must(command.StdinPipe())
		unpeer := kit.Must(gexec.Start(command, GinkgoWriter, GinkgoWriter))
		DeferCleanup(func() { <-unpeer.Kill().Exited })
		Eventually(unpeer.Err.Contents).Should(ContainSubstring("Go on?"))
		p.offer.delete()
		web.terminate()
		p.offer.awaitGone()
		Consistently(unpeer).ShouldNot(gexec.Exit())
		kit.Must(answer.Write([]byte("y\n")))
		Eventually(unpeer).Should(gexec.Exit(0))
		Expect(unpeer.Out.Contents()).To(HavePrefix("Removed peer"))
	})

	It("lists a lender's namespace in which it leaves a volume", func() {
		p, lent := offered(), newNamespace(remoteCluster, unique("lent"))
		p.changeOffer(mapping(p.namespace, lent))
		create(p.remote.CoreV1().PersistentVolumeClaims(lent), &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Name: "data", Labels: p.origin().Labels(p.namespace)},
			Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
			},
		})
		p.serve()
		unpeer := kit.Start("unpeer", p.name, "--home", p.home.Kubeconfig, "--namespace", p.system)
		Eventually(unpeer).Should(gexec.Exit(0))
		Expect(unpeer.Out.Contents()).To(ContainSubstring("hold data: " + lent))
	})

	It("stays gone after unpeer --force, though its remote answers and holds a pod", func() {
		p := offered()
		serving := p.serve()
		p.run("web")
		Eventually(kit.Start("unpeer", p.name, "--force", "--yes", "--timeout", "1s", "--home", p.home.Kubeconfig, "--namespace", p.system)).Should(gexec.Exit(0))
		Eventually(serving.result).Should(Receive(MatchError(vnode.ErrWithdrawn)))
		Consistently(p.node.exists).Should(BeFalse())
	})

	It("on the command line leaves the chart's webhook alone", func() {
		p := newPeer(peer{})
		charts := create(p.home.AdmissionregistrationV1().MutatingWebhookConfigurations(), &admissionv1.MutatingWebhookConfiguration{
			ObjectMeta: metav1.ObjectMeta{Name: home.WebhookName(p.system), Labels: map[string]string{"app.kubernetes.io/name": "peerlet"}},
		})
		DeferCleanup(charts.delete)
		session := p.command()
		object(p.home.CoordinationV1().Leases(p.system), "webhook.peerlet.dev").await()
		Consistently(charts.get).Should(HaveField("Webhooks", BeEmpty()))
		Eventually(session.Terminate()).Should(gexec.Exit(0))
		Expect(charts.exists()).To(BeTrue())
	})
})
