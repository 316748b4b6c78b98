package tunnel

import (
	"encoding/base64"
	"encoding/hex"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/test/kit"
)

// secret is empty while there is none.
func (p *peering) secret(s *side) *corev1.Secret {
	gateway := p.parts(s, "gateway")[0]
	secret, err := s.CoreV1().Secrets(gateway.Namespace).Get(ctx, "gateway-"+gateway.Labels[v1alpha1.LabelOrigin], metav1.GetOptions{})
	Expect(cluster.IgnoreNotFound(err)).To(Succeed())
	return secret
}

func (p *peering) key(s *side) string { return string(p.secret(s).Data["private-key"]) }

// spellings returns the forms in which a key might be written down.
func spellings(key string) []string {
	raw := []byte(key)
	Expect(raw).To(HaveLen(32))
	return []string{key, hex.EncodeToString(raw), base64.StdEncoding.EncodeToString(raw)}
}

func upkeepSpecs() {
	BeforeEach(func() {
		spare.over(v1alpha1.TransportUDP)
		spare.settled(home)
		spare.settled(remote)
	})

	DescribeTable("with new keys, under open connections, when", func(provoke func()) {
		stillOpen, check := holdOpen(), undisturbed()
		old, began := []string{spare.key(home), spare.key(remote)}, time.Now()
		provoke()
		Eventually(func() []string {
			stillOpen()
			return []string{spare.key(home), spare.key(remote)}
		}).Should(HaveEach(Not(BeElementOf(append(old, "")))))
		spare.patch("tunnelendpoint", "keyLifetime: null")
		Eventually(spare.status).Should(HaveField("Connection.LastHandshake.Time", BeTemporally(">=", began.Truncate(time.Second))))
		heals()
		stillOpen()
		check()
	},
		Entry("their lifetime ends", func() { spare.patch("tunnelendpoint", "keyLifetime: 10s") }),
		Entry("their Secrets are deleted", func() {
			for _, s := range []*side{home, remote} {
				secret := spare.secret(s)
				Expect(s.CoreV1().Secrets(secret.Namespace).Delete(ctx, secret.Name, metav1.DeleteOptions{})).To(Succeed())
			}
		}),
	)

	It("with each private key only in a Secret of its own cluster", func() {
		public := string(spare.Out.Contents()) + string(spare.Err.Contents()) + home.kubectl("", "get peerlet --all-namespaces --output json")
		for _, s := range []*side{home, remote} {
			public += s.kubectl("", "get nodes,namespaces,pods,deployments,daemonsets,services,configmaps,events,leases --all-namespaces --output json")
			public += s.kubectl(spare.secret(s).Namespace, "logs --tail -1 --max-log-requests 20 --selector "+v1alpha1.LabelTunnelPart)
		}
		for s, other := range map[*side]*side{home: remote, remote: home} {
			text := public
			for _, secret := range kit.Must(other.CoreV1().Secrets("").List(ctx, metav1.ListOptions{})).Items {
				for _, value := range secret.Data {
					text += string(value)
				}
			}
			Expect(slices.ContainsFunc(spellings(spare.key(s)), func(key string) bool { return strings.Contains(text, key) })).To(BeFalse(), "the key of %s shows", s.name)
		}
	})

	DescribeTable("as it is, and says why, when a new image", func(image, cause string) {
		stillOpen, check, agents := holdOpen(), undisturbed(), spare.parts(home, "agent")
		spare.stop()
		spare.start("--image", image)
		Eventually(spare.status).Should(HaveField("Connection", And(HaveField("Status", v1alpha1.Connected), HaveField("Message", MatchRegexp(cause)))))
		Eventually(spare.parts).WithArguments(home, "gateway").Should(And(HaveLen(2), HaveEach(HaveField("Status.PodIP", Not(BeEmpty())))))
		flows()
		stillOpen()
		check()
		Expect(spare.parts(home, "agent")).To(ConsistOf(HaveField("UID", agents[0].UID), HaveField("UID", agents[1].UID)))
		spare.stop()
		spare.start("--image", "peerlet:dev")
	},
		Entry("cannot be pulled", "peerlet.test/missing:1", "missing:1 cannot be pulled"),
		Entry("starts, but is another program", "peerlet-probe:dev", "pod peerlet-.*/(gateway|dns)-"),
	)

	It("by rolling its parts to a new image", func() {
		// The nodes know this as another name of the same image.
		const image = "docker.io/library/peerlet:dev"
		stillOpen := holdOpen()
		spare.stop()
		stillOpen()
		spare.start("--image", image)
		for _, s := range []*side{home, remote} {
			Eventually(spare.parts).WithArguments(s, "").Should(HaveEach(HaveField("Spec.Containers", HaveEach(HaveField("Image", image)))))
			spare.settled(s)
		}
		heals()
		stillRunning()
	})
}
