package integration

import (
	"context"
	"net/http"
	"path/filepath"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/peering"
	"peerlet.dev/peerlet/test/kit"
)

// serveFleet runs, in this process, a replica that serves the offers beside the peer's.
func (p *peer) serveFleet() task {
	config, disconnect := p.replica()
	return background(func(ctx context.Context) error {
		defer disconnect()
		peering.RunAll(ctx, config, false)
		return nil
	})
}

func (p *peer) sibling() *peer { return newPeer(peer{system: p.system, toHome: p.toHome}) }

func (p *peer) fromSecret(spec *v1alpha1.ResourceOfferSpec) {
	spec.KubeconfigSecret = &v1alpha1.SecretKey{Name: p.name}
}

// enrol puts the kubeconfig in a Secret, and makes an offer that names it.
func (p *peer) enrol(kubeconfig []byte) handle[*corev1.Secret] {
	defer p.withOffer(p.fromSecret)
	return create(p.home.CoreV1().Secrets(p.system), &corev1.Secret{ObjectMeta: named(p.name), Data: map[string][]byte{"kubeconfig": kubeconfig}})
}

func (p *peer) join() *peer {
	p.enrol(encode(p.toRemote.Config("valid")))
	return p
}

var _ = Describe("A process without --remote", func() {
	It("serves offers as they come and go, on shared watches and a port each", func() {
		a := newPeer(peer{}).join()
		plain := a.sibling().withOffer()
		kit.Start(a.fleetArgs()...)
		web := a.run("web")
		caches := a.toHome.sent(`^GET .*/(resourceoffers|nodes|namespaces)` + firstLists)
		b := a.sibling().join()
		b.submit("web").twin()
		Expect(b.node.await(beReady()).Status.DaemonEndpoints).NotTo(Equal(a.node.await(beReady()).Status.DaemonEndpoints))
		Expect(caches()).To(BeEmpty())

		b.offer.delete()
		b.offer.awaitGone()
		Expect(b.node.exists()).To(BeFalse())
		b.withOffer(b.fromSecret).catchUp()
		web.expectUndisturbed()
		Expect(plain.node.exists()).To(BeFalse(), "an offer without a Secret is another process's")
	})

	It("is not delayed by peers that are dead or slow", timed, func() {
		healthy := newPeer(peer{})
		dead, slow := healthy.sibling(), healthy.sibling()
		dead.toRemote.BlackHole()
		slow.toRemote.on("^POST", hold(nil))
		dead.join()
		healthy.serveFleet()
		stuck := slow.toRemote.sent("^POST")
		for range 40 {
			slow.submit(unique("stuck"))
		}
		slow.join()
		Eventually(stuck).ShouldNot(BeEmpty())
		within(2*time.Second, "a new peer's first pod beside a dead and a slow one", func() { healthy.join().catchUp() })
		dead.node.await(haveCondition(corev1.NodeReady, "False", "RemoteUnreachable"))
		dead.offer.delete()
		dead.offer.awaitGone()
	})

	It("waits for a Secret that is missing, and says so", func() {
		p := newPeer(peer{})
		p.withOffer(p.fromSecret).serveFleet()
		p.offer.await(haveCondition(v1alpha1.OfferReady, "False", cluster.BadKubeconfig, "there is no Secret"))
		secret := create(p.home.CoreV1().Secrets(p.system), &corev1.Secret{ObjectMeta: named(p.name)})
		p.offer.await(haveCondition(v1alpha1.OfferCredentialsAccepted, "False", cluster.BadKubeconfig, "has no key"))
		secret.change(func(s *corev1.Secret) { s.Data = map[string][]byte{"kubeconfig": encode(p.toRemote.Config("valid"))} })
		p.catchUp()
	})

	DescribeTable("refuses a kubeconfig in a Secret, unless those are trusted,", func(edit func(c *clientcmdapi.Config, mark string), cause string) {
		p, mark := newPeer(peer{}), filepath.Join(GinkgoT().TempDir(), "ran")
		requests := p.toRemote.sent(".")
		p.enrol(p.toRemote.edited(func(c *clientcmdapi.Config) { edit(c, mark) }))
		wary := p.serveFleet()
		p.offer.await(haveCondition(v1alpha1.OfferCredentialsAccepted, "False", cluster.BadKubeconfig, cause))
		p.node.await(haveCondition(corev1.NodeReady, "False", "RemoteBadKubeconfig", "--trust-kubeconfig-secrets"))
		Expect(requests()).To(BeEmpty())
		Expect(mark).NotTo(BeAnExistingFile())
		wary.stop()
		kit.Start(p.fleetArgs("--trust-kubeconfig-secrets")...)
		p.node.await(beReady())
	},
		Entry("that runs a plugin", func(c *clientcmdapi.Config, mark string) {
			withPlugin("sh", "-c", `touch "$0" && echo "$1"`, mark, validCredential)(c)
		}, "credential plugin"),
		Entry("with a token file", func(c *clientcmdapi.Config, _ string) {
			c.AuthInfos["proxy"] = &clientcmdapi.AuthInfo{TokenFile: tempFile([]byte("valid"))}
		}, "refers to files"),
		Entry("with a certificate file", func(c *clientcmdapi.Config, _ string) {
			server := c.Clusters["proxy"]
			server.CertificateAuthority, server.CertificateAuthorityData = tempFile(server.CertificateAuthorityData), nil
		}, "refers to files"),
	)

	It("shares the peerings with another, and takes all when that stops", func() {
		first := newPeer(peer{})
		leaving := first.serveFleet()
		// The second loses every fair race for a lease, so what it holds was left to it.
		first.toHome = newPath(first.home)
		first.toHome.on(`^POST .*/leases`, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			time.Sleep(100 * time.Millisecond)
			next.ServeHTTP(w, r)
		})
		first.serveFleet()
		var peers []*peer
		loads := func() map[string]int {
			loads := map[string]int{}
			for _, p := range peers {
				loads[p.holder()]++
			}
			return loads
		}
		Eventually(func() map[string]int {
			p := first.sibling().join()
			p.node.await(beReady())
			peers = append(peers, p)
			return loads()
		}).WithPolling(time.Second).Should(And(HaveLen(2), HaveEach(BeNumerically(">=", 2))))
		leaving.stop()
		Eventually(loads).Should(And(HaveLen(1), Not(HaveKey(""))))
	})
})
