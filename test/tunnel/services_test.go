package tunnel

import (
	"fmt"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
)

func serviceSpecs() {
	var all []*pod
	BeforeAll(func() {
		spare.over(v1alpha1.TransportUDP)
		all = slices.Concat(homePods, awayPods)
	})
	spreadsEverywhere := func(name string) {
		GinkgoHelper()
		for _, client := range all {
			client.spreads(servicePort(name), all...)
		}
		awayPods[0].spreads(servicePort(spare.seen(home, home.service(shop, name).Spec.ClusterIP)), all...)
	}

	It("that balance over the ready pods of both sides, from either", func() {
		unready := []change{labelled("tier: web"), container("readinessProbe: {tcpSocket: {port: 1}}")}
		here, away := home.submit(shop, "unready-home", home.workers[0], unready...), home.submit(shop, "unready-away", spare.name, unready...)
		awayPods[0].passes(leads(echoPort(here().from(awayPods[0])), here())...)
		homePods[0].passes(leads(echoPort(away().podIP), away())...)
		spreadsEverywhere("web")
	})

	It("under the addresses that kubectl shows at home, for offloaded pods only", func() {
		clusterIP := servicePort(home.service(shop, "home-1").Spec.ClusterIP)
		awayPods[0].passes(slices.Concat(leads(clusterIP, homePods[1], awayPods[0].podIP),
			leads(echoPort(awayPods[1].podIP), awayPods[1], awayPods[0].Status.PodIP), leads(echoPort(awayPods[0].podIP), awayPods[0]))...)
		tenant := remote.submit("outside", "neighbour", awayPods[0].Spec.NodeName)()
		Expect(tenant.failures(refused(slices.Concat(leads(clusterIP, homePods[1]), leads(echoPort(awayPods[1].podIP), awayPods[1]))...)...)).To(BeEmpty())
	})

	It("whose named port has another number on each side", func() {
		home.expose(shop, "named", "tier: web", "")
		home.kubectl(shop, "patch service named --type json --patch", "[{op: replace, path: /spec/ports/0/targetPort, value: own}]")
		Eventually(func() string { return remote.service(shop, "named").Spec.Ports[0].TargetPort.StrVal }).Should(Equal("own"))
		spreadsEverywhere("named")
	})

	It("and follows a selector from one side to the other", func() {
		home.expose(shop, "moving", "place: home", "")
		awayPods[0].spreads(servicePort("moving"), homePods...)
		home.kubectl(shop, "set selector service moving place=away")
		awayPods[0].spreads(servicePort("moving"), awayPods...)
		homePods[0].spreads(servicePort("moving"), awayPods...)
	})

	It("so that a NodePort at home leads to offloaded pods", func() {
		outsider := remote.submit("outside", "outsider", remote.workers[0])
		ports := home.expose(shop, "door", "place: away", "type: NodePort").Spec.Ports
		for _, neighbour := range homePods {
			outsider().spreads(fmt.Sprint(neighbour.Status.HostIP, ":", ports[0].NodePort), awayPods...)
		}
	})

	It("for clients in a home node's own network", func() {
		onHost := spec("hostNetwork: true, dnsPolicy: ClusterFirstWithHostNet")
		for _, started := range []func() *pod{home.submit(shop, "host-0", home.workers[0], onHost), home.submit(shop, "host-1", home.workers[1], onHost)} {
			client := started()
			for _, server := range awayPods {
				client.passes(leads(echoPort(server.podIP), server, client.from(server))...)
				server.passes(leads(echoPort(client.from(server)), client, server.podIP)...)
			}
			client.spreads(servicePort("web"), all...)
		}
	})

	DescribeTable("in time for a Job whose first act is to call one", func(namespace, service string) {
		home.namespace(namespace)
		template := probePod(namespace, "early", spare.name, kit.Once, container("args: [tcp, '"+servicePort(service)+"']"))
		kit.Must(home.BatchV1().Jobs(namespace).Create(ctx, &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "early"}, Spec: batchv1.JobSpec{
			Completions: new(int32(3)), Parallelism: new(int32(3)), BackoffLimit: new(int32(0)), Template: corev1.PodTemplateSpec{Spec: template.Spec},
		}}, metav1.CreateOptions{}))
		const ofJob = "job-name=early"
		Eventually(home.pods).WithArguments(namespace, ofJob).Should(And(HaveLen(3), HaveEach(HaveField("Status.Phase", BeElementOf(corev1.PodSucceeded, corev1.PodFailed)))))
		Expect(home.kubectl(namespace, "logs --selector "+ofJob)).To(Equal("home-0\nhome-0\nhome-0"))
	},
		Entry("in its own namespace", shop, "home-0"),
		Entry("from a namespace that had no offloaded pod", "batch", "home-0."+shop),
	)
}
