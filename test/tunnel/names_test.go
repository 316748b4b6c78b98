package tunnel

import (
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
	"peerlet.dev/peerlet/test/probe"
)

// renamed holds two offloaded pods of the namespace default, which has another name remotely.
var renamed []*pod

// renamedPods starts them once, each with a Service and a name under the headless Service pair.
func renamedPods() []*pod {
	if renamed == nil {
		var pending []func() *pod
		home.expose("default", "pair", "tier: pair", "clusterIP: None")
		for _, name := range []string{"left", "right"} {
			home.expose("default", name, "app: "+name, "")
			pending = append(pending, home.submit("default", name, spare.name, labelled("tier: pair"), spec("subdomain: pair, hostname: "+name)))
		}
		renamed = []*pod{pending[0](), pending[1]()}
		Expect(renamed[0].Namespace).NotTo(Equal("default"))
	}
	return renamed
}

// resolveEachOther waits until offloaded pods reach each other by every name, which must not need home.
func resolveEachOther() {
	GinkgoHelper()
	left, right := renamedPods()[0], renamedPods()[1]
	awayPods[0].passes(slices.Concat(byEachName("away-1", shop, "80", awayPods[1]), leads(servicePort("left.default"), left))...)
	left.passes(slices.Concat(byEachName("right", "default", "80", right), byEachName("right.pair", "default", probe.EchoPort, right),
		leads(servicePort("away-0."+shop), awayPods[0]))...)
}

func nameSpecs() {
	BeforeAll(func() { spare.over(v1alpha1.TransportUDP) })

	It("short and qualified", func() {
		awayPods[0].passes(byEachName("home-1", shop, "80", homePods[1])...)
		homePods[0].passes(byEachName("away-1", shop, "80", awayPods[1])...)
		resolveEachOther()
	})

	It("in a renamed namespace, though a stranger has them under its own name", func() {
		stranger, ours := remote.submit("default", "squatter", remote.workers[0]), home.submit("default", "resident", home.workers[0])
		for _, name := range []string{"resident", "right", "squatter"} {
			remote.expose("default", name, "app: squatter", "")
		}
		home.expose("default", "resident", "app: resident", "")
		stranger().passes(leads(servicePort("resident.default"), stranger())...)
		renamedPods()[0].passes(slices.Concat(byEachName("resident", "default", "80", ours()), byEachName("right", "default", "80", renamedPods()[1]),
			unknown("squatter.default"))...)
	})

	It("of a namespace that was never offloaded, and never a stranger's", func() {
		stranger, db := remote.submit("office", "impostor", remote.workers[1]), home.submit("office", "db", home.workers[1])
		remote.expose("office", "db", "app: impostor", "")
		remote.expose("office", "impostor", "app: impostor", "")
		home.expose("office", "db", "app: db", "")
		home.expose(shop, "alias", "", "type: ExternalName, externalName: db.office.svc.cluster.local")
		stranger().passes(leads(servicePort("db.office"), stranger())...)
		for _, client := range awayPods {
			client.passes(slices.Concat(leads(servicePort("db.office"), db(), client.podIP), leads(servicePort("db.office.svc.cluster.local"), db()),
				leads(servicePort("alias"), db()), unknown("impostor.office"))...)
		}
	})

	It("of a StatefulSet that is split across the clusters", func() {
		home.expose(shop, "set", "app: set", "clusterIP: None")
		template := probePod(shop, "set", "", spec(`affinity: {
			nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [
				{key: kubernetes.io/hostname, operator: In, values: [`+home.workers[0]+", "+spare.name+`]}]}]}},
			podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: set}}}]}}`))
		kit.Must(home.AppsV1().StatefulSets(shop).Create(ctx, &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: "set"}, Spec: appsv1.StatefulSetSpec{
			Replicas: new(int32(2)), ServiceName: "set", PodManagementPolicy: appsv1.ParallelPodManagement, Selector: &metav1.LabelSelector{MatchLabels: template.Labels},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: template.Labels}, Spec: template.Spec},
		}}, metav1.CreateOptions{}))
		members := []*pod{home.running(shop, "set-0"), home.running(shop, "set-1")}
		Expect(members[0].side.name).NotTo(Equal(members[1].side.name))

		const domain = ".set." + shop + ".svc.cluster.local."
		for _, client := range append(members, homePods[1], awayPods[1]) {
			checks := []check{
				resolves(probe.A, "set", members[0].from(client), members[1].from(client)),
				resolves(probe.SRV, "_tcp._tcp.set", "set-0"+domain+":8080", "set-1"+domain+":8080"),
			}
			for _, member := range members {
				checks = append(checks, byEachName(member.Name+".set", shop, probe.EchoPort, member)...)
				// A pod finds its own address in its hosts file.
				if member != client {
					checks = append(checks, resolves(probe.PTR, member.from(client), member.Name+domain))
				}
			}
			client.passes(checks...)
		}
	})

	It("of the home API server, which knows the pod", func() {
		for client, namespace := range map[*pod]string{awayPods[0]: shop, renamedPods()[0]: "default"} {
			var checks []check
			for _, address := range []string{"kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local", probe.InCluster} {
				checks = append(checks, check{probe.Call{Kind: probe.WhoAmI, Address: address}, answer("system:serviceaccount:" + namespace + ":default")})
			}
			client.passes(checks...)
		}
	})
}
