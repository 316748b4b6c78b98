package integration

import (
	"cmp"
	"context"
	"net"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/nodeprovider"
	"peerlet.dev/peerlet/pkg/peering"
	"peerlet.dev/peerlet/pkg/reflector"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/test/kit"
)

// peer is one spec's peering. What is left unset for newPeer is made afresh, on the shared home and remote clusters.
type peer struct {
	// name is the offer's and the node's. The offer is in the home namespace system, and the pods are in namespace.
	name, system, namespace string
	home, remote            *kit.Cluster
	toHome, toRemote        *path

	api    v1alpha1.Client
	offer  handle[*v1alpha1.ResourceOffer]
	tunnel handle[*v1alpha1.TunnelEndpoint]
	node   handle[*corev1.Node]
	// lease is the peering's. The node controller goes by heartbeat, which is the node's.
	lease, heartbeat handle[*coordinationv1.Lease]
	// worker is the remote node, with 10 CPUs, that the offer selects.
	worker handle[*corev1.Node]
	copies *journal[*corev1.Pod]
}

// poolLabel ties remote nodes to one peer.
const poolLabel = "pool"

func unique(prefix string) string { return prefix + "-" + rand.String(8) }

// newPeer prepares a peering that has no offer yet, and that nothing serves.
func newPeer(p peer) *peer {
	GinkgoHelper()
	p.name, p.home, p.remote = cmp.Or(p.name, unique("peer")), cmp.Or(p.home, homeCluster), cmp.Or(p.remote, remoteCluster)
	if p.namespace == "" {
		p.namespace = newNamespace(p.home, p.name)
	}
	if p.toHome == nil {
		p.toHome = newPath(p.home)
	}
	if p.toRemote == nil {
		p.toRemote = newPath(p.remote)
	}
	p.system = cmp.Or(p.system, p.namespace)
	p.api = kit.Must(v1alpha1.NewClient(p.home.Config, p.home.HTTP, p.system))
	p.offer, p.tunnel = object(p.api.Offers, p.name), object(p.api.Tunnels, p.name)
	p.node, p.lease = object(p.home.CoreV1().Nodes(), p.name), object(p.home.CoordinationV1().Leases(p.system), p.name)
	p.heartbeat = object(p.home.CoordinationV1().Leases(corev1.NamespaceNodeLease), p.name)
	p.worker = p.addWorker(10)
	p.copies = history[*corev1.Pod](p.remote.CoreV1().Pods(""), live.Filter{Labels: v1alpha1.LabelOrigin + "=" + p.origin().ID()})
	return &p
}

// offered is newPeer with an offer.
func offered(changes ...func(*v1alpha1.ResourceOfferSpec)) *peer {
	GinkgoHelper()
	return newPeer(peer{}).withOffer(changes...)
}

// served is offered, served in this process until the spec ends, with its node Ready.
func served(changes ...func(*v1alpha1.ResourceOfferSpec)) *peer {
	GinkgoHelper()
	p := offered(changes...)
	p.serve()
	return p
}

// newNamespace makes what the controllers would, too. Its pods get no token unless they ask.
func newNamespace(c *kit.Cluster, name string) string {
	GinkgoHelper()
	create(c.CoreV1().Namespaces(), &corev1.Namespace{ObjectMeta: named(name)})
	create(c.CoreV1().ServiceAccounts(name), &corev1.ServiceAccount{ObjectMeta: named("default"), AutomountServiceAccountToken: new(false)})
	return name
}

func (p *peer) addWorker(cpus int64) handle[*corev1.Node] {
	node := kit.StandInNode(unique(p.name), cpus)
	node.Labels[poolLabel] = p.name
	worker := create(p.remote.CoreV1().Nodes(), node)
	DeferCleanup(worker.delete)
	return worker
}

func (p *peer) withOffer(changes ...func(*v1alpha1.ResourceOfferSpec)) *peer {
	GinkgoHelper()
	offer := &v1alpha1.ResourceOffer{ObjectMeta: named(p.name)}
	offer.Spec.NodeSelector = v1alpha1.Labels{poolLabel: v1alpha1.LabelValue(p.name)}
	for _, change := range changes {
		change(&offer.Spec)
	}
	create(p.api.Offers, offer)
	return p
}

func (p *peer) changeOffer(edit func(*v1alpha1.ResourceOfferSpec)) {
	GinkgoHelper()
	p.offer.change(func(offer *v1alpha1.ResourceOffer) { edit(&offer.Spec) })
}

func (p *peer) origin() remote.Origin {
	return remote.Origin{HomeID: string(object(p.home.CoreV1().Namespaces(), metav1.NamespaceSystem).await().UID), Peering: p.name}
}

// args is the command line that serves the peer. Later flags override earlier ones.
func (p *peer) args(more ...string) []string {
	return append(p.fleetArgs("--remote", p.toRemote.Kubeconfig, "--node-name", p.name), more...)
}

// fleetArgs is the command line that serves the offers beside the peer's that name a Secret.
func (p *peer) fleetArgs(more ...string) []string {
	return append([]string{"--home", p.toHome.Kubeconfig, "--namespace", p.system, "--node-ip", "127.0.0.1", "--kubelet-port", "0", "--csr-signer", ""}, more...)
}

// command serves the peer with the built program, and returns once the node is Ready.
func (p *peer) command(more ...string) *gexec.Session {
	GinkgoHelper()
	session := kit.Start(p.args(more...)...)
	Eventually(func() string { return string(session.Out.Contents()) }).Should(ContainSubstring("Node %s is Ready", p.name))
	return session
}

// task is a function that runs in this process until it returns, it is stopped or the spec ends.
type task struct {
	stop   func()
	result chan error
}

func background(run func(context.Context) error) task {
	running, cancel := context.WithCancel(ctx)
	var done sync.WaitGroup
	t := task{func() { cancel(); done.Wait() }, make(chan error, 1)}
	done.Go(func() {
		defer GinkgoRecover()
		t.result <- run(running)
	})
	DeferCleanup(t.stop)
	return t
}

// replica stands for one process. Its configuration is a copy of the command's, and ends with disconnect.
func (p *peer) replica() (config peering.Config, disconnect func()) {
	lifetime, cancel := context.WithCancel(ctx)
	h, listener := kit.Must(home.Connect(lifetime, p.toHome.rest(), p.system)), listen()
	h.Probe(lifetime, "home", h.Ping)
	return peering.Config{
		Node:     nodeprovider.InitConfig{Home: h, HomeClusterID: p.origin().HomeID, NodeName: p.name, InternalIP: "127.0.0.1"},
		Remote:   func(context.Context) (cluster.Kubeconfig, error) { return cluster.Load(p.toRemote.Kubeconfig, "") },
		HomeAPI:  reflector.Address{Host: "192.0.2.1", Port: 6443},
		Listener: listener, Replica: kit.Must(peering.NewReplica("127.0.0.1", listener)),
	}, cancel
}

func listen() *net.TCPListener {
	listener := kit.Must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	DeferCleanup(func() { _ = listener.Close() })
	return listener
}

func port(listener net.Listener) int { return listener.Addr().(*net.TCPAddr).Port }

type running struct {
	*peering.Peering
	task
}

// start runs a replica of the peering in this process.
func (p *peer) start() running {
	config, disconnect := p.replica()
	served := peering.New(config)
	return running{served, background(func(ctx context.Context) error {
		defer disconnect()
		return served.Run(ctx)
	})}
}

// serve is start, and returns once that replica has published a Ready node.
func (p *peer) serve() running {
	GinkgoHelper()
	r := p.start()
	p.node.await(beReady(), HaveField("Status.DaemonEndpoints.KubeletEndpoint.Port", BeEquivalentTo(port(r.Listener))))
	return r
}
