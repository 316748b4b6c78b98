package dns

import (
	"net/netip"
	"strings"

	"github.com/miekg/dns"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/tunnel/part"
)

// zone answers with the records of a name, and those that follow a CNAME among them.
func zone(records ...string) func(dns.Question) *dns.Msg {
	return func(question dns.Question) *dns.Msg {
		answer, name := new(dns.Msg), question.Name
		for _, text := range records {
			record, err := dns.NewRR(text)
			if Expect(err).NotTo(HaveOccurred()); strings.EqualFold(record.Header().Name, name) {
				if answer.Answer = append(answer.Answer, record); record.Header().Rrtype == dns.TypeCNAME {
					name = record.(*dns.CNAME).Target
				}
			}
		}
		if answer.Answer == nil {
			return missing()
		}
		return answer
	}
}

type situation int

const (
	tunnelUp situation = iota
	tunnelDown
	stranger
)

var _ = DescribeTable("The name server", func(now situation, name, want string) {
	copies := map[string]*corev1.Service{}
	for name, ip := range map[string]string{"web": "10.96.0.50", "shown": "10.96.0.51", "db": "None", "kubernetes": "10.96.0.52"} {
		copies["shop-abc/"+name] = &corev1.Service{ObjectMeta: metav1.ObjectMeta{Namespace: "shop-abc", Name: name}, Spec: corev1.ServiceSpec{ClusterIPs: []string{ip}}}
	}
	copies["shop-abc/web"].Labels = map[string]string{v1alpha1.LabelJoined: "true"}
	copies["shop-abc/"+remote.Twin("front")] = &corev1.Service{ObjectMeta: copies["shop-abc/web"].ObjectMeta, Spec: corev1.ServiceSpec{ClusterIPs: []string{"10.96.0.53"}}}
	n := names{
		config: &part.Config{
			Domain: "home.test", Namespaces: map[string]string{"shop-abc": "shop"},
			Own:  v1alpha1.Mappings{{Range: "10.1.0.0/16", SeenAs: "240.9.0.0/16"}},
			Peer: v1alpha1.Mappings{{Range: "10.1.0.0/16", SeenAs: "240.1.0.0/16"}, {Range: "10.96.0.0/16", SeenAs: "240.2.0.0/16"}},
		},
		remoteDomain: "cluster.local",
		services:     func(namespace, name string) *corev1.Service { return copies[namespace+"/"+name] },
		identify: func() *part.Pod {
			return &part.Pod{Stamp: live.StampOf(&metav1.ObjectMeta{Namespace: "shop-abc"}), Place: part.Place{IP: netip.MustParseAddr("10.1.0.8")}}
		},
		askHome: zone("shown.shop.svc.home.test. A 10.96.0.21", "mail.office.svc.home.test. A 10.96.0.22", "kubernetes.default.svc.home.test. A 10.96.0.1",
			"db.shop.svc.home.test. A 10.1.0.5", "db.shop.svc.home.test. A 240.9.0.6", "db.shop.svc.home.test. A 10.77.0.1", "db.shop.svc.home.test. AAAA fd00::1",
			"alias.shop.svc.home.test. CNAME web.shop.svc.home.test.", "web.shop.svc.home.test. A 10.96.0.20",
			"cloud.shop.svc.home.test. CNAME db.example.com.", "db.example.com. A 10.1.9.9", "6.0.9.240.in-addr.arpa. PTR db-1.db.shop.svc.home.test."),
		askRemote: zone("example.com. A 192.0.2.1", "db.example.com. A 192.0.2.2", "mail.office.svc.cluster.local. A 10.96.0.66", "theirs.shop-abc.svc.cluster.local. A 10.96.0.67",
			"shown.shop-abc.svc.cluster.local. A 10.96.0.51", "db-1.db.shop-abc.svc.cluster.local. A 10.1.0.6",
			"_sql._tcp.db.shop-abc.svc.cluster.local. SRV 0 0 5432 db-1.db.shop-abc.svc.cluster.local."),
	}
	switch now {
	case tunnelDown:
		n.askHome = func(dns.Question) *dns.Msg { return nil }
	case stranger:
		n.identify = func() *part.Pod { return nil }
	}
	answer := n.answer(dns.Question{Name: name + ".", Qtype: dns.TypeA})
	found := []string{dns.RcodeToString[answer.Rcode]}
	for _, record := range answer.Answer {
		found = append(found, dns.Field(record, dns.NumField(record)))
	}
	Expect(strings.TrimPrefix(strings.Join(found, " "), "NOERROR ")).To(Equal(want))
	if len(answer.Answer) > 0 {
		Expect(answer.Answer[0].Header().Name).To(Equal(name + "."))
	}
},
	Entry("gives a joined Service its remote address", tunnelUp, "WEB.shop.svc.home.test", "10.96.0.50"),
	Entry("also behind an alias", tunnelUp, "alias.shop.svc.home.test", "web.shop.svc.home.test. 10.96.0.50"),
	Entry("gives a published one its twin's", tunnelUp, "front.shop.svc.home.test", "10.96.0.53"),
	Entry("gives one that is not joined home's", tunnelUp, "shown.shop.svc.home.test", "240.2.0.21"),
	Entry("and one of a namespace that stays home", tunnelUp, "mail.office.svc.home.test", "240.2.0.22"),
	Entry("gives the pods of both sides, and no address that would mislead", tunnelUp, "db.shop.svc.home.test", "240.1.0.5 10.1.0.6"),
	Entry("leaves an outside target to the remote", tunnelUp, "cloud.shop.svc.home.test", "db.example.com. 192.0.2.2"),
	Entry("knows a pod's full host name in a renamed namespace", tunnelUp, "db-1.db.shop-abc.svc.cluster.local", "10.1.0.6"),
	Entry("gives a pod the name of its own address", tunnelUp, "10-1-0-8.shop.pod.home.test", "10.1.0.8"),
	Entry("names an offloaded pod's address as home does", tunnelUp, "6.0.1.10.in-addr.arpa", "db-1.db.shop.svc.home.test."),
	Entry("leaves outside names to the remote", tunnelUp, "example.com", "192.0.2.1"),
	Entry("but not the remote's own", tunnelUp, "mail.office.svc.cluster.local", "NXDOMAIN"),

	Entry("without home, still gives a joined Service", tunnelDown, "web.shop.svc.home.test", "10.96.0.50"),
	Entry("and the copy of another", tunnelDown, "shown.shop.svc.home.test", "10.96.0.51"),
	Entry("and an offloaded ordinal", tunnelDown, "db-1.db.shop.svc.home.test", "10.1.0.6"),
	Entry("and its port", tunnelDown, "_sql._tcp.db.shop.svc.home.test", "db-1.db.shop.svc.home.test."),
	Entry("and the direct way to the API server", tunnelDown, "kubernetes.default.svc.home.test", "10.96.0.52"),
	Entry("but no stranger in a namespace of home's name", tunnelDown, "mail.office.svc.home.test", "NXDOMAIN"),
	Entry("nor one in our namespace", tunnelDown, "theirs.shop.svc.home.test", "NXDOMAIN"),
	Entry("and lets a search go on", tunnelDown, "example.com.shop.svc.home.test", "NXDOMAIN"),

	Entry("tells another tenant nothing of home", stranger, "mail.office.svc.home.test", "NXDOMAIN"),
	Entry("nor of its addresses", stranger, "6.0.1.10.in-addr.arpa", "NXDOMAIN"),
)

var _ = DescribeTable("A pod's name under its remote namespace", func(namespace string, own bool) {
	n := names{
		config: &part.Config{Domain: "cluster.local", Namespaces: map[string]string{namespace: "staging"}}, remoteDomain: "cluster.local", suffix: "-0a584e",
		services: func(string, string) *corev1.Service { return &corev1.Service{} },
	}
	Expect(n.ownName("db-0.db." + namespace + ".svc.cluster.local.")).To(Equal(own))
},
	Entry("is the pod's if Peerlet made the name up", "staging-0a584e", true),
	Entry("is home's to answer if home could have such a namespace", "prod", false),
)

var _ = It("Without home, a pod in the remote namespace default still finds the API server", func() {
	copies := map[string]*corev1.Service{"default/peerlet-home-api": {Spec: corev1.ServiceSpec{ClusterIPs: []string{"10.96.0.52"}}}}
	n := names{config: &part.Config{Domain: "home.test"}, services: func(namespace, name string) *corev1.Service { return copies[namespace+"/"+name] }}
	answer := n.withoutHome(dns.Question{Name: "kubernetes.default.svc.home.test.", Qtype: dns.TypeA}, &part.Pod{Stamp: live.StampOf(&metav1.ObjectMeta{Namespace: "default"})})
	Expect(answer.Answer).To(ConsistOf(HaveField("String()", HaveSuffix("\t10.96.0.52"))))
})
