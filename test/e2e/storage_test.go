package e2e

import (
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
)

// lendDisks makes a remote storage class with so many volumes, which are folders that go with their node.
func lendDisks(count int) (class string) {
	class = "disks-" + rand.String(5)
	remote.create(kit.Set(&storagev1.StorageClass{}, "metadata: {name: "+class+"}, provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer"))
	for i := range count {
		volume := kit.Set(&corev1.PersistentVolume{}, fmt.Sprintf("metadata: {name: %s-%d, labels: {class: %[1]s}}, spec: {storageClassName: %[1]s, "+
			"capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], hostPath: {path: /var/lib/kubelet/%[1]s-%[2]d, type: DirectoryOrCreate}, "+
			"nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%[3]s]}]}]}}}", class, i, remote.workers()[0].Name))
		kit.Must(remote.CoreV1().PersistentVolumes().Create(ctx, volume, metav1.CreateOptions{}))
	}
	DeferCleanup(func() {
		remote.kubectl("delete persistentvolumes --wait=false --selector class=" + class)
		remote.kubectl("delete storageclass " + class)
	})
	return class
}

func (p peering) storeIn(class string) { p.offer("storageClassMap: {peerlet: " + class + "}") }

func (s scope) claims() (names []string) {
	for _, claim := range kit.Must(s.CoreV1().PersistentVolumeClaims(s.namespace).List(ctx, metav1.ListOptions{})).Items {
		names = append(names, claim.Name)
	}
	return names
}

var _ = Describe("Storage", Serial, func() {
	It("keeps the data of examples/storage.yaml through a drain and an unpeering, and its scratch volume goes with the pod", func() {
		closeSharedPeer()
		p, class := peer(), lendDisks(8)
		p.storeIn(class)
		s := on(p.node)
		s.takeName()
		starts := func(count string) {
			GinkgoHelper()
			Eventually(s.polling("exec ledger-0 -- sh -c", "[ $(wc -l </data/starts) = "+count+" ] && ls /scratch && touch /scratch/used")).WithPolling(slowPoll).Should(BeEmpty())
		}
		s.apply("storage.yaml")
		starts("1")
		there := s.there()
		Expect(there.claims()).To(ConsistOf(HavePrefix("data-ledger-0-"), HavePrefix("ledger-0-scratch-")))

		home.kubectl("drain --ignore-daemonsets --timeout 2m " + p.node)
		Eventually(there.claims).Should(ConsistOf(HavePrefix("data-ledger-0-")))
		home.kubectl("uncordon " + p.node)
		starts("2")

		Expect(succeeds(program("unpeer --yes "+p.node+" --home", home.Kubeconfig))).To(ContainSubstring(there.namespace))
		Eventually(p.Session).Should(gexec.Exit(0))
		// The waiting pod must not get its scratch volume before the class is mapped.
		s.kubectl("scale statefulset ledger --replicas 0")
		s.awaitGone("ledger-0")
		peerWith("--node-name", p.node).storeIn(class)
		s.kubectl("scale statefulset ledger --replicas 1")
		starts("3")

		s.kubectl("delete statefulset/ledger persistentvolumeclaim/data-ledger-0")
		Eventually(there.claims).Should(BeEmpty())
		Eventually(home.polling("get persistentvolumes --output name --selector " + v1alpha1.LabelPeering + "=" + p.node)).Should(BeEmpty())
	})

	It("runs examples/job.yaml, and examples/remote-claim.yaml on the lender's data", func() {
		s := on(virtualNode)
		home.cordon("--selector !" + v1alpha1.LabelPeering)
		s.apply("job.yaml")
		s.kubectl("wait job/crunch --for condition=Complete --timeout 2m")
		Expect(s.kubectl("logs job/crunch")).To(Equal("done"))

		lender := s.there()
		lender.node = remote.workers()[0].Name
		lender.create(kit.Set(&corev1.PersistentVolumeClaim{}, "metadata: {name: data-set}, spec: {storageClassName: "+lendDisks(1)+", accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}"))
		lender.run("writer", "touch /v/samples", mount("persistentVolumeClaim: {claimName: data-set}"))
		version := lender.polling("get persistentvolumeclaim data-set --output jsonpath={.metadata.resourceVersion}")
		before := kit.Must(version())
		s.apply("remote-claim.yaml")
		s.await("reader", "^Succeeded ")
		Expect(s.log("reader", "reader")).To(Equal("samples"))
		volume := s.kubectl("get persistentvolumeclaim input --output jsonpath={.spec.volumeName}")
		s.kubectl("delete --filename", inRepository("examples/remote-claim.yaml"))
		Eventually(home.polling("get persistentvolume --ignore-not-found " + volume)).Should(BeEmpty())
		Expect(version()).To(Equal(before))
	})

	It("takes an ordinary chart through install, upgrade and drain, with Peerlet from its own chart", func() {
		closeSharedPeer()
		// The suite's own webhook must not do the work. It is made anew once deleted.
		const shared = "mutatingwebhookconfiguration peerlet-system.peerlet.dev"
		home.kubectl("patch "+shared+" --type merge --patch", "webhooks: [{name: none.peerlet.dev, sideEffects: None, admissionReviewVersions: [v1], clientConfig: "+
			home.kubectl("get "+shared+" --output jsonpath={.webhooks[0].clientConfig}")+"}]")
		DeferCleanup(home.kubectl, "delete --wait=false "+shared)
		i := newInstallation(nil)
		DeferCleanup(func() { succeeds(i.helm("uninstall peerlet")) })
		succeeds(i.helm("install peerlet CHART --wait"))
		succeeds(i.program("peer "+i.peer+" --remote", lentKubeconfig()))
		i.kubectl("patch resourceoffer "+i.peer+" --type merge --patch", "spec: {storageClassMap: {peerlet: "+lendDisks(1)+"}}")

		s := home.newNamespace(metav1.ObjectMeta{GenerateName: "shop-", Labels: map[string]string{v1alpha1.LabelOffload: v1alpha1.OffloadAlways}})
		// The Service may lead to any replica, and each has a certificate of its own.
		Eventually(s.rehearse).WithPolling(50 * time.Millisecond).MustPassRepeatedly(20).Should(isPlaced)
		helm := func(line string) {
			GinkgoHelper()
			succeeds(installation{scope: s}.helm(line+" shop --wait", inRepository("test/e2e/testdata/shop")))
		}
		serves := func(page string) {
			GinkgoHelper()
			Eventually(s.states).Should(Equal(map[string]int{"Running " + i.peer: 2}))
			Eventually(s.sh).WithArguments("shop-db-0", "timeout 3 wget -qO- http://shop-web:8080/").WithPolling(slowPoll).Should(Equal(page))
		}
		helm("install")
		kit.Must(s.sh("shop-db-0", "echo 42 >/data/stock"))
		serves("hello 42")
		helm("upgrade --set greeting=welcome,image=busybox:1.37")
		serves("welcome 42")
		home.kubectl("drain --ignore-daemonsets --timeout 2m " + i.peer)
		Eventually(s.states).Should(Equal(map[string]int{"Pending": 2}))
		home.kubectl("uncordon " + i.peer)
		serves("welcome 42")

		s.kubectl("delete statefulset/shop-db persistentvolumeclaim/data-shop-db-0")
		Eventually(remote.in(s.namespace).claims).Should(BeEmpty())
	})
})
