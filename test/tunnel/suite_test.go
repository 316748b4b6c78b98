// Package tunnel joins the two clusters of hack/with-clusters, which have two nodes each and equal pod ranges. Its specs
// break the one tunnel that they share, so they run one at a time.
package tunnel

import (
	"context"
	"os"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"peerlet.dev/peerlet/test/kit"
)

var (
	ctx          = context.Background()
	home, remote *side
	// lent is the kubeconfig that `grant --tunnel` printed.
	lent string
	// spare is the peering that the specs share.
	spare *peering
	// homePods and awayPods, which are offloaded, have one pod of the namespace shop on each node.
	homePods, awayPods []*pod
)

const shop = "shop"

func TestTunnel(t *testing.T) {
	if os.Getenv("PEERLET_LAB") == "" {
		t.Fatal("this suite needs clusters whose link it can break: run `make test-tunnel`")
	}
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(patience)
	SetDefaultEventuallyPollingInterval(250 * time.Millisecond)
	RunSpecs(t, "Tunnel")
}

var _ = BeforeSuite(func() {
	home, remote = connect("home", "PEERLET_HOME"), connect("remote", "PEERLET_REMOTE")
	lent = kit.Saved(kit.Succeeds(kit.Program("grant --tunnel --ingresses --read-nodes --remote", remote.Kubeconfig, "--home", home.Kubeconfig)))
	DeferCleanup(stopPrograms)

	// The tunnel has to come up without ever having had UDP.
	lab("udp", "none")
	spare = peer("spare", lent)
	home.namespace(shop)
	homePods, awayPods = webPods()
})

var _ = JustAfterEach(func() {
	if CurrentSpecReport().Failed() {
		home.dump()
		remote.dump()
	}
})

var _ = Describe("The tunnel", Ordered, ContinueOnFailure, func() {
	Describe("carries traffic", trafficSpecs)
	Describe("joins Services", serviceSpecs)
	Describe("resolves names", nameSpecs)
	Describe("publishes", publishingSpecs)
	Describe("keeps strangers out", isolationSpecs)
	Describe("survives", faultSpecs)
	Describe("is kept up", upkeepSpecs)
	// These come last, since they end the shared tunnel.
	Describe("is removed", removalSpecs)
	Describe("comes with the chart", chartSpecs)
})
