package tunnel

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"peerlet.dev/peerlet/test/kit"
)

func chartSpecs() {
	It("under an administrator's remote kubeconfig, and goes with it", func() {
		const namespace = "charted"
		helm := func(line string, more ...string) {
			GinkgoHelper()
			kit.Succeeds(exec.Command("helm", slices.Concat(strings.Fields(line), more, []string{"--wait", "--kubeconfig", home.Kubeconfig, "--namespace", namespace})...))
		}
		// Only the relay needs the chart's rights to port-forward.
		lab("udp", "none")
		links, bases, charted := tunnelLinks(), slices.Concat(home.base(), remote.base()), &peering{name: namespace}
		helm("install peerlet --create-namespace --set tunnel.enabled=true,replicas=1", filepath.Join(filepath.Dir(kit.Binary()), "..", "deployments", "peerlet"))
		kit.Succeeds(kit.Program("peer "+charted.name+" --network wireguard --namespace "+namespace, "--home", home.Kubeconfig, "--remote", remote.Kubeconfig))

		home.expose(namespace, "guest", "app: guest", "")
		guest := home.submit(namespace, "guest", charted.name)()
		homePods[0].passes(slices.Concat(leads(echoPort(guest.podIP), guest), leads(servicePort("guest."+namespace), guest))...)
		guest.passes(leads(servicePort("home-0."+shop), homePods[0], guest.podIP)...)

		origin := charted.origin()
		helm("uninstall peerlet")
		Eventually(tunnelLinks).Should(Equal(links))
		Eventually(home.objects).WithArguments(origin).Should(BeEmpty())
		Eventually(remote.objects).WithArguments(origin).Should(BeEmpty())
		Eventually(func() []string { return slices.Concat(home.base(), remote.base()) }).Should(Equal(bases))
	})
}
