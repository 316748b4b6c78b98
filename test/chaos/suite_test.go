// Package chaos runs the program between two real control planes that it is free to break, with stand-in kubelets.
package chaos

import (
	"context"
	"flag"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/klog/v2"

	"peerlet.dev/peerlet/test/kit"
)

var (
	seed       = flag.Uint64("seed", 1, "decides the faults, their order and their lengths")
	faultCount = flag.Int("faults", 200, "how many faults to inject")
	podCount   = flag.Int("pods", 5000, "how many pods must run remotely meanwhile, at least")
	toleration = flag.Int64("toleration", 300, "seconds for which a Deployment's pod tolerates an outage; 300 leaves it to the cluster's default")
)

const (
	// patience outlasts an API server's restart and the backoff of the controllers that watch it.
	patience = 3 * time.Minute
	// spare is a stand-in node at home.
	spare = "spare-1"
)

// side is one of the two clusters.
type side struct {
	*kit.Cluster
	name    string
	watches informers.SharedInformerFactory
	// Faults of one kind take turns.
	restarting, partitioned, lying sync.Mutex
}

var (
	home, remote *side
	observed     *observer
)

func TestChaos(t *testing.T) {
	RegisterFailHandler(Fail)
	klog.SetLogger(GinkgoLogr)
	SetDefaultEventuallyTimeout(patience)
	SetDefaultEventuallyPollingInterval(250 * time.Millisecond)
	RunSpecs(t, "Chaos")
}

var _ = BeforeSuite(func() {
	for _, name := range []string{"PEERLET_HOME", "PEERLET_REMOTE", "PEERLET_RESTART_API"} {
		Expect(os.Getenv(name)).NotTo(BeEmpty(), "%s is not set: use `make chaos` or `make test-chaos`", name)
	}
	ctx, stop := context.WithCancel(context.Background())
	DeferCleanup(stop)
	connect := func(name, variable string) *side {
		cluster := kit.Connect(ctx, os.Getenv(variable))
		return &side{Cluster: cluster, name: name, watches: informers.NewSharedInformerFactory(cluster, 0)}
	}
	home, remote = connect("home", "PEERLET_HOME"), connect("remote", "PEERLET_REMOTE")
	// Only the stand-ins keep a record of what ran.
	for _, node := range kit.Must(remote.CoreV1().Nodes().List(ctx, metav1.ListOptions{})).Items {
		kit.Must(remote.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, []byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{}))
	}
	observed = newObserver()
	// The node controller evicts nothing while most nodes are down, and three virtual ones may be.
	startKubelets(home, spare, "spare-2", "spare-3")
	startKubelets(remote, "lent-1", "lent-2")
	for _, s := range []*side{home, remote} {
		s.watches.Start(ctx.Done())
		s.watches.WaitForCacheSync(ctx.Done())
	}
})

// background runs the functions until the spec or container ends, or the returned function is called.
func background(tasks ...func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, task := range tasks {
		running.Go(func() {
			defer GinkgoRecover()
			task(ctx)
		})
	}
	stop = func() { cancel(); running.Wait() }
	DeferCleanup(stop)
	return stop
}

// pause reports false if ctx ended first.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(length):
	}
	return ctx.Err() == nil
}

func (s *side) restartAPI(ctx context.Context) {
	output, err := exec.CommandContext(ctx, "sh", "-c", os.Getenv("PEERLET_RESTART_API"), "sh", s.name).CombinedOutput()
	Expect(err).NotTo(HaveOccurred(), "%s", output)
	Eventually(ctx, s.Ping).WithTimeout(patience).Should(Succeed())
}
