// Package e2e runs the built program between the two real clusters in PEERLET_HOME and PEERLET_REMOTE. Home needs one
// node that takes pods, and the remote two. Specs run in parallel, each in namespaces of its own.
package e2e

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"peerlet.dev/peerlet/test/kit"
)

var (
	ctx = context.Background()
	// home and remote are the clusters as their administrators see them.
	home, remote scope
	// realNode is a home node with a kubelet. virtualNode is the peering that specs share, and must not disturb.
	realNode, virtualNode string
	// lent is the kubeconfig that `grant` printed for home.
	lent string
)

func TestE2E(t *testing.T) {
	if os.Getenv("PEERLET_HOME") == "" || os.Getenv("PEERLET_REMOTE") == "" {
		t.Fatal("this suite needs two clusters: run `make test-e2e`")
	}
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(2 * time.Minute)
	SetDefaultEventuallyPollingInterval(500 * time.Millisecond)
	SetDefaultConsistentlyDuration(5 * time.Second)
	SetDefaultConsistentlyPollingInterval(500 * time.Millisecond)
	RunSpecs(t, "End to end")
}

func connect() {
	home.Cluster, remote.Cluster = kit.Connect(ctx, os.Getenv("PEERLET_HOME")), kit.Connect(ctx, os.Getenv("PEERLET_REMOTE"))
}

var _ = SynchronizedBeforeSuite(func() []byte {
	connect()
	lent = lend()
	return []byte(peerWith().node + " " + lent)
}, func(shared []byte) {
	connect()
	virtualNode, lent, _ = strings.Cut(string(shared), " ")
	workers := home.workers()
	Expect(workers).NotTo(BeEmpty(), "the home cluster needs a node without taints")
	realNode = workers[0].Name
})
