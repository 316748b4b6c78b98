package e2e

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
)

// expose creates a Service for port 8080 of the pods of the same name.
func (s scope) expose(name, fields string) {
	GinkgoHelper()
	s.create(&corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: *kit.Set(&corev1.ServiceSpec{
		Selector: map[string]string{"app": name}, Ports: []corev1.ServicePort{{Port: 8080}},
	}, fields)})
}

// byEachName returns what a pod gets from a Service by its short and qualified names.
func (s scope) byEachName(pod, service string) string {
	GinkgoHelper()
	return lines(s.fetch(pod, service), s.fetch(pod, service+"."+s.namespace), s.fetch(pod, service+"."+s.namespace+".svc.cluster.local"))
}

func (s scope) statefulPair() {
	GinkgoHelper()
	s.expose("db", "clusterIP: None")
	selector, template := s.workload("db", script(serve))
	s.create(&appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: "db"}, Spec: appsv1.StatefulSetSpec{
		Replicas: new(int32(2)), ServiceName: "db", Selector: selector, Template: template,
	}})
	s.await("db-1", " Ready=True")
}

var _ = Describe("A Service", func() {
	DescribeTable("is found by its short and qualified names", Label("differential"), func(renamed bool, fields string) {
		compare(thrice("web"), func(s scope) string {
			if renamed {
				s.takeName().expose("web", "")
			}
			s.expose("web", fields)
			s.submit("web", script(serve))
			s.start("client")
			return s.byEachName("client", "web")
		})
	},
		Entry("in a namespace of the same name", false, ""),
		Entry("in a renamed namespace, though a stranger has those names", true, ""),
		Entry("when headless", false, "clusterIP: None"),
		Entry("when headless in a renamed namespace", true, "clusterIP: None"),
	)
	Same("names each pod of a StatefulSet", thrice("db-0")+"\ndb-1", func(s scope) string {
		s.statefulPair()
		return lines(s.byEachName("db-1", "db-0.db"), s.fetch("db-0", "db-1.db"))
	})
	Same("gives a StatefulSet's pods short names in a renamed namespace", "db-0", func(s scope) string {
		s.takeName()
		s.statefulPair()
		return s.fetch("db-1", "db-0.db")
	})
	Same("is found when created late, and follows its selector", "web\nother", func(s scope) string {
		s.submit("web", script(serve))
		s.submit("other", script(serve))
		s.start("client")
		s.expose("web", "")
		first := s.fetch("client", "web")
		s.kubectl("set selector service web app=other")
		return lines(first, s.next("client", "timeout 3 wget -qO- http://web:8080", first))
	})
	Same("can be another's alias", "web", func(s scope) string {
		s.expose("web", "")
		s.kubectl("create service externalname alias --external-name web." + s.namespace + ".svc.cluster.local")
		s.submit("web", script(serve))
		s.start("client")
		return s.fetch("client", "alias")
	})
	Same("is linked in the environment of pods that want it", "KUBERNETES WEB\nweb\nKUBERNETES", func(s scope) string {
		const links = "echo $(env | sed -n s/_SERVICE_HOST=.*//p | sort)"
		s.expose("web", "")
		s.start("web", script(serve))
		s.start("client")
		return lines(s.next("client", links, ""), s.fetch("client", "$WEB_SERVICE_HOST"), s.run("unlinked", links, spec("enableServiceLinks: false")))
	})

	It("opens no remote port unless annotated, and goes with the last pod", func() {
		s := on(virtualNode)
		s.expose("port", "type: NodePort")
		s.expose("balancer", "type: LoadBalancer")
		s.start("p")
		types := s.there().polling("get services port balancer --ignore-not-found --output", "jsonpath={.items[*].spec.type} {.items[*].spec.ports[0].nodePort}")
		Eventually(types).Should(Equal("ClusterIP ClusterIP"))
		s.kubectl("annotate service port " + v1alpha1.AnnotationExpose + "=true")
		Eventually(types).Should(MatchRegexp(`^NodePort ClusterIP \d+$`))
		s.kubectl("annotate service port " + v1alpha1.AnnotationExpose + "-")
		Eventually(types).Should(Equal("ClusterIP ClusterIP"))
		s.kubectl("delete pod p")
		Eventually(types).Should(BeEmpty())
	})

	It("works in the default namespace, which is renamed remotely, as does the home API", func() {
		s, name := home.in("default"), "web-"+rand.String(5)
		s.node = virtualNode
		s.expose(name, "")
		DeferCleanup(s.kubectl, "delete --ignore-not-found service/"+name+" pod/"+name+" pod/client-"+name)
		s.submit(name, script(serve))
		client := s.start("client-" + name)
		Expect(client.Annotations).To(HaveKeyWithValue(v1alpha1.AnnotationRemoteNamespace, HavePrefix("default-")))
		Expect(s.byEachName(client.Name, name)).To(Equal(thrice(name)))
		Expect(s.whoami(client.Name)).To(Equal(thrice("system:serviceaccount:default:default")))
	})

	It("has no endpoint at home without a pod network, and says so", func() {
		s := on(virtualNode)
		s.expose("web", "")
		Expect(s.start("web", script(serve)).Status.PodIP).To(BeEmpty())
		s.describes("service web", "NoPodNetwork", "--network")
		Expect(s.kubectl("get endpointslices --output jsonpath={..addresses}")).To(BeEmpty())
	})
})
