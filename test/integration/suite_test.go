// Package integration tests against real API servers, with no controllers or kubelets: the specs play those.
//
// The specs run as parallel processes on three shared API servers. Each therefore makes its own peer, whose names,
// namespaces and network paths no other spec uses.
package integration

import (
	"context"
	"encoding/json"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/format"
	"github.com/onsi/gomega/gleak"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/test/kit"
)

// patience is how long a busy machine may take over anything.
const patience = time.Minute

var (
	kubeconfigs struct{ Home, Remote, Third string }

	// These last for one spec. The third cluster has user namespaces off.
	ctx                                      context.Context
	homeCluster, remoteCluster, thirdCluster *kit.Cluster
)

func TestIntegration(t *testing.T) {
	RegisterFailHandler(Fail)
	SetDefaultEventuallyTimeout(patience)
	SetDefaultEventuallyPollingInterval(100 * time.Millisecond)
	SetDefaultConsistentlyDuration(2 * time.Second)
	SetDefaultConsistentlyPollingInterval(250 * time.Millisecond)
	format.RegisterCustomFormatter(compact)
	klog.SetLogger(GinkgoLogr)
	ctrllog.SetLogger(GinkgoLogr)
	RunSpecs(t, "Integration")
}

// compact shows an API object in a failure as JSON, which has none of its empty fields.
func compact(value any) (string, bool) {
	if _, ok := value.(metav1.Object); !ok {
		return "", false
	}
	text, err := json.Marshal(value)
	return string(text), err == nil
}

var _ = SynchronizedBeforeSuite(func(ctx SpecContext) []byte {
	Expect(os.Getenv("KUBEBUILDER_ASSETS")).NotTo(BeEmpty(), "run `make test-integration`, which finds the API server")
	kubeconfigs.Home, kubeconfigs.Remote = startServer().kubeconfig, startServer().kubeconfig
	kubeconfigs.Third = startServer("UserNamespacesSupport=false", "ProcMountType=false").kubeconfig
	install(ctx, kit.Connect(ctx, kubeconfigs.Home))
	install(ctx, kit.Connect(ctx, kubeconfigs.Third))
	return kit.Must(json.Marshal(kubeconfigs))
}, func(data []byte) {
	Expect(json.Unmarshal(data, &kubeconfigs)).To(Succeed())
})

var _ = BeforeEach(func() {
	before := gleak.Goroutines()
	var cancel context.CancelFunc
	ctx, cancel = context.WithCancel(klog.NewContext(context.Background(), GinkgoLogr))
	DeferCleanup(func() {
		cancel()
		if !CurrentSpecReport().Failed() {
			Eventually(gleak.Goroutines).WithTimeout(patience / 2).ShouldNot(gleak.HaveLeaked(before, gleak.IgnoringInBacktrace("github.com/onsi/ginkgo/v2/internal/parallel_support")))
		}
	})
	homeCluster, remoteCluster, thirdCluster = kit.Connect(ctx, kubeconfigs.Home), kit.Connect(ctx, kubeconfigs.Remote), kit.Connect(ctx, kubeconfigs.Third)
})

type server struct {
	envtest.ControlPlane
	kubeconfig string
}

// startServer runs an API server on loopback until the suite or spec ends.
func startServer(gates ...string) *server {
	s, dir := &server{}, GinkgoT().TempDir()
	s.Etcd = &envtest.Etcd{URL: &url.URL{Scheme: "http", Host: "127.0.0.1:" + freePort()}, StartTimeout: 2 * patience, StopTimeout: patience}
	s.Etcd.Configure().Set("listen-peer-urls", "http://127.0.0.1:"+freePort())
	api := s.GetAPIServer()
	api.Address, api.Port = "127.0.0.1", freePort()
	api.CertDir, api.StartTimeout, api.StopTimeout = dir, 3*patience, patience
	// An API server refuses to advertise loopback. Nothing is sent to this address, which is for documentation.
	api.Configure().Set("advertise-address", "192.0.2.1").Set("service-cluster-ip-range", "10.96.0.0/16").
		Set("shutdown-watch-termination-grace-period", "1s").Set("shutdown-send-retry-after", "true").Disable("disable-admission-plugins")
	for _, gate := range gates {
		api.Configure().Append("feature-gates", gate)
	}
	Expect(s.Start()).To(Succeed())
	DeferCleanup(s.Stop)
	admin := kit.Must(s.AddUser(envtest.User{Name: "admin", Groups: []string{"system:masters"}}, nil))
	s.kubeconfig = filepath.Join(dir, "kubeconfig")
	Expect(os.WriteFile(s.kubeconfig, kit.Must(admin.KubeConfig()), 0o600)).To(Succeed())
	s.awaitReady()
	return s
}

// awaitReady waits for what follows a start: admission's caches, and the record of the server's address.
func (s *server) awaitReady() {
	GinkgoHelper()
	asking, disconnect := context.WithCancel(context.Background())
	defer disconnect()
	client := kit.Connect(asking, s.kubeconfig).CoreV1().RESTClient()
	for _, path := range []string{"/readyz", "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes"} {
		Eventually(func() error { return client.Get().AbsPath(path).Do(asking).Error() }).Should(Succeed())
	}
}

// portsTried counts those of this process.
var portsTried int

// freePort returns a port for a program to bind later. It is below those that the system hands out meanwhile, and no
// parallel process tries it.
func freePort() string {
	const each = 200
	for {
		portsTried++
		port := strconv.Itoa(20000 + each*GinkgoParallelProcess() + portsTried%each)
		if listener, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			Expect(listener.Close()).To(Succeed())
			return port
		}
	}
}

func install(ctx context.Context, c *kit.Cluster) {
	Expect(kit.Must(home.New(ctx, c.Connection, home.DefaultNamespace)).Install(ctx)).To(Succeed())
}
