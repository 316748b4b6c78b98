package chaos

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gexec"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/test/kit"
)

// replica is the program under a supervisor, with a way of its own to each cluster.
type replica struct {
	node, port string
	proxies    map[*side]*kit.Proxy
	// turn is held during a fault, and keeps the supervisor from starting the next process.
	turn      sync.Mutex
	process   *os.Process
	signalled atomic.Bool
}

// lastPort lies below the ports that the kernel hands out, so that nothing takes a replica's while it is down.
var lastPort = 19200

func freePort() string {
	GinkgoHelper()
	var listener net.Listener
	Eventually(func() (err error) {
		lastPort++
		listener, err = net.Listen("tcp", fmt.Sprint("127.0.0.1:", lastPort))
		return err
	}).Should(Succeed())
	Expect(listener.Close()).To(Succeed())
	return strconv.Itoa(lastPort)
}

// peer starts replicas for a virtual node, and returns once that takes pods.
func peer(ctx context.Context, node string, count int) (replicas []*replica) {
	for range count {
		r := &replica{node: node, port: freePort(), proxies: map[*side]*kit.Proxy{home: kit.NewProxy(home.Cluster), remote: kit.NewProxy(remote.Cluster)}}
		r.intercept(home, nil)
		background(r.supervise)
		replicas = append(replicas, r)
	}
	awaitReady(ctx, node)
	return replicas
}

func awaitReady(ctx context.Context, name string) {
	GinkgoHelper()
	Eventually(func(g Gomega) {
		node, err := home.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(node.Status.Conditions).To(ContainElement(isReady))
		g.Expect(node.Spec.Taints).To(ConsistOf(HaveField("Key", v1alpha1.TaintKey)))
	}).Should(Succeed())
}

func (r *replica) supervise(ctx context.Context) {
	for ok := true; ok; ok = pause(ctx, 300*time.Millisecond) {
		command := exec.CommandContext(ctx, kit.Binary(), "--home", r.proxies[home].Kubeconfig, "--remote", r.proxies[remote].Kubeconfig,
			"--node-name", r.node, "--node-ip", "127.0.0.1", "--kubelet-port", r.port, "--csr-signer=")
		var output bytes.Buffer
		command.Stderr = io.MultiWriter(&output, gexec.NewPrefixedWriter(fmt.Sprintf("[%s:%s] ", r.node, r.port), GinkgoWriter))
		r.turn.Lock()
		err := command.Start()
		r.process = command.Process
		r.signalled.Store(false)
		r.turn.Unlock()
		if err == nil {
			err = command.Wait()
		}
		if ctx.Err() != nil {
			return
		}
		// The checks before a start may fail during a fault. Nothing else may end the process unasked.
		code := command.ProcessState.ExitCode()
		refused := code == 1 && !strings.Contains(output.String(), "Serving the peering")
		Expect(refused || r.signalled.Load() && code <= 0).To(BeTrue(), "the program ended with %v:\n%s", err, &output)
	}
}

// hold sends a signal, and keeps the replica as that leaves it until the returned function is called.
func (r *replica) hold(signal, undo os.Signal) (release func()) {
	r.turn.Lock()
	if undo == nil {
		r.signalled.Store(true)
	}
	_ = r.process.Signal(signal) // it may have been refused its start
	return sync.OnceFunc(func() {
		defer r.turn.Unlock()
		if undo != nil {
			_ = r.process.Signal(undo)
		}
	})
}

// intercept sets the interceptor, which may be nil, and keeps the observer's tap behind it.
func (r *replica) intercept(s *side, interceptor kit.Interceptor) {
	r.proxies[s].Intercept(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		if s == home {
			next = observed.tap(next)
		}
		if interceptor == nil {
			next.ServeHTTP(w, request)
		} else {
			interceptor(w, request, next)
		}
	})
}

// leaderFirst returns two replicas with the holder of the lease first, if home can tell.
func leaderFirst(ctx context.Context, pair []*replica) []*replica {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	lease, err := home.CoordinationV1().Leases("peerlet-system").Get(ctx, pair[0].node, metav1.GetOptions{})
	if err == nil && strings.Contains(ptr.Deref(lease.Spec.HolderIdentity, ""), "_"+pair[1].port+"_") {
		return []*replica{pair[1], pair[0]}
	}
	return pair
}
