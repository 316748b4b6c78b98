package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/retry"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/podreflector"
	"peerlet.dev/peerlet/pkg/remote"
)

// tryKubelet has the home API server call a node's kubelet API, as it does for logs.
func (c *checker) tryKubelet(ctx context.Context, node, mend string) finding {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	err := c.h.CoreV1().RESTClient().Get().Resource("nodes").Name(node).SubResource("proxy").Suffix("healthz").MaxRetries(0).Do(ctx).Error()
	if err != nil {
		return finding{failed, "the home API server does not reach the kubelet API, so logs and exec fail: " + err.Error(), mend}
	}
	return finding{text: "the home API server reaches the kubelet API"}
}

// tryKubeletPort does the same before there is a virtual node, through a stand-in on this machine.
func (c *checker) tryKubeletPort(ctx context.Context) finding {
	address, err := c.nodeAddress(ctx, c.h)
	if err != nil {
		return verdict("", prefixed("home cluster", err))
	}
	listener, err := c.listenKubelet()
	if err != nil {
		return verdict("", err)
	}
	defer listener.Close()
	chain, key, err := certutil.GenerateSelfSignedCertKey(address.Address, nil, nil)
	if err != nil {
		return verdict("", err)
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		return verdict("", err)
	}
	// A handshake shows that the way is open, even if the API server then distrusts the certificate.
	reached := make(chan struct{}, 1)
	server := &http.Server{
		Handler: http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), ReadHeaderTimeout: time.Second, ErrorLog: log.New(io.Discard, "", 0),
		TLSConfig: &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			select {
			case reached <- struct{}{}:
			default:
			}
			return &pair, nil
		}},
	}
	defer server.Close()
	go func() { _ = server.ServeTLS(listener, "", "") }() // ends with that Close

	nodes := c.h.CoreV1().Nodes()
	node, err := nodes.Create(ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "peerlet-check-", Labels: map[string]string{"type": "virtual-kubelet"}},
		Spec:       corev1.NodeSpec{Unschedulable: true, Taints: []corev1.Taint{{Key: v1alpha1.TaintKey, Effect: corev1.TaintEffectNoExecute}}},
		Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{address}, DaemonEndpoints: corev1.NodeDaemonEndpoints{
			KubeletEndpoint: corev1.DaemonEndpoint{Port: int32(listener.Addr().(*net.TCPAddr).Port)},
		}},
	}, metav1.CreateOptions{})
	if err != nil {
		return verdict("", explain(err))
	}
	result := c.tryKubelet(ctx, node.Name, "give a --node-ip that the API server can reach, open the port, or run Peerlet in the cluster with the Helm chart")
	if len(reached) > 0 {
		result = finding{text: "the home API server reaches this machine at " + address.Address}
	}
	c.remove(ctx, "node "+node.Name, node.Name, nodes.Delete)
	return result
}

// tryWebhook shows the API server a pod that the webhook changes in any namespace, without creating it.
func (c *checker) tryWebhook(ctx context.Context) finding {
	pod := c.probePod("")
	pod.Spec.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	pod, err := c.h.CoreV1().Pods(c.namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	switch {
	case err != nil:
		return finding{warned, "the webhook could not be tested: " + err.Error(), "allow creating pods in " + c.namespace}
	case pod.Spec.Affinity == nil && !podreflector.Asked(pod):
		return finding{warned, "the home API server does not reach the webhook, so the namespace label " + v1alpha1.LabelOffload + " has no effect",
			"start Peerlet with a --webhook-port that the API server can reach"}
	}
	return finding{text: "the home API server reaches the webhook"}
}

// tryHomeAPI offloads a pod that connects to the home API server, as an in-cluster client would.
func (c *checker) tryHomeAPI(ctx context.Context, offer *v1alpha1.ResourceOffer, node string) finding {
	// A namespace that is in use has shown that it may be.
	namespaces := slices.Concat(slices.Sorted(maps.Keys(offer.Status.Namespaces)), slices.Sorted(maps.Keys(offer.Spec.NamespaceMap)), offer.Status.Terms.Namespaces, []string{metav1.NamespaceDefault})
	untested := func(cause string) finding {
		return finding{warned, "whether offloaded pods reach the home API server could not be tested: " + cause, "see to that, or give an --image that the remote can pull"}
	}
	var pod *corev1.Pod
	var err error
	for _, name := range namespaces {
		if pod, err = c.h.CoreV1().Pods(name).Create(ctx, c.probePod(node), metav1.CreateOptions{}); err == nil {
			break
		}
	}
	if err != nil {
		return untested(err.Error())
	}
	pods, name, cause := c.h.CoreV1().Pods(pod.Namespace), pod.Name, "the pod did not finish in time"
	defer c.remove(ctx, "pod -n "+pod.Namespace+" "+name, name, pods.Delete)
	err = wait.PollUntilContextTimeout(ctx, 250*time.Millisecond, 45*time.Second, false, func(ctx context.Context) (_ bool, err error) {
		if pod, err = pods.Get(ctx, name, metav1.GetOptions{}); err != nil {
			return false, err
		}
		for _, container := range pod.Status.ContainerStatuses {
			if waiting := container.State.Waiting; waiting != nil && waiting.Message != "" {
				cause = waiting.Message
				return true, nil
			}
		}
		cause = cmp.Or(pod.Status.Message, cause)
		return remote.Ended(pod) || pod.Status.Reason == v1alpha1.ReasonRefused || pod.Status.Message != "" && time.Since(pod.CreationTimestamp.Time) > 10*time.Second, nil
	})
	switch {
	case err != nil || !remote.Ended(pod) || len(pod.Status.ContainerStatuses) == 0 || pod.Status.ContainerStatuses[0].State.Terminated == nil:
		return untested(cause)
	case pod.Status.Phase == corev1.PodSucceeded:
		return finding{text: "offloaded pods reach the home API server"}
	}
	return finding{failed, fmt.Sprintf("offloaded pods do not reach the home API server, so in-cluster clients fail: %s", pod.Status.ContainerStatuses[0].State.Terminated.Message),
		"open that way, or start Peerlet with a --home-api-address that the remote's pods can reach"}
}

// remove deletes what a check has made, even after an interrupt. That closes the sockets, so one try may not do.
func (c *checker) remove(ctx context.Context, what, name string, remove func(context.Context, string, metav1.DeleteOptions) error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if err := retry.OnError(retry.DefaultBackoff, func(error) bool { return true }, func() error {
		return cluster.IgnoreNotFound(remove(ctx, name, metav1.DeleteOptions{}))
	}); err != nil {
		c.failures++
		fmt.Fprintf(c.stderr, "A check has left something behind (%v). Remove it with `kubectl delete %s`.\n", err, what)
	}
}

func (c *checker) probePod(node string) *corev1.Pod {
	small := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("50m"), corev1.ResourceMemory: resource.MustParse("32Mi")}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "peerlet-check-"},
		Spec: corev1.PodSpec{
			NodeName: node, RestartPolicy: corev1.RestartPolicyNever, AutomountServiceAccountToken: new(false), ActiveDeadlineSeconds: new(int64(60)),
			Tolerations: []corev1.Toleration{{Key: v1alpha1.TaintKey, Operator: corev1.TolerationOpExists}, {Operator: corev1.TolerationOpExists}},
			Containers: []corev1.Container{{
				Name: "check", Image: c.image, TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
				Command:   []string{"sh", "-c", `echo "to $KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT"; nc -w 5 "$KUBERNETES_SERVICE_HOST" "$KUBERNETES_SERVICE_PORT" </dev/null`},
				Resources: corev1.ResourceRequirements{Requests: small, Limits: small},
				SecurityContext: &corev1.SecurityContext{
					RunAsNonRoot: new(true), RunAsUser: new(int64(65532)), AllowPrivilegeEscalation: new(false),
					Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}, SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
				},
			}},
		},
	}
}
