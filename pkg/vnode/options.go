package vnode

import (
	"net"
	"slices"

	"github.com/virtual-kubelet/virtual-kubelet/node"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"

	"peerlet.dev/peerlet/pkg/kubeletapi"
	"peerlet.dev/peerlet/pkg/placement"
	"peerlet.dev/peerlet/pkg/reflector"
	"peerlet.dev/peerlet/pkg/remote"
)

// Option changes one default of a Node.
type Option func(*Node)

// WithClient uses the caller's client for the home cluster's built-in kinds. It excludes InitConfig.Home.
func WithClient(client kubernetes.Interface) Option { return func(n *Node) { n.client = client } }

// WithPodInformer takes the node's pods from an informer that the caller runs, in place of a watch of its own.
func WithPodInformer(informer cache.SharedIndexInformer) Option {
	return func(n *Node) { n.informer = informer }
}

// WithNodeTemplate adds the template's labels, annotations and taints to the node.
func WithNodeTemplate(template *corev1.Node) Option {
	return func(n *Node) {
		c := &n.config
		c.ExtraLabels, c.ExtraAnnotations = labels.Merge(template.Labels, c.ExtraLabels), labels.Merge(template.Annotations, c.ExtraAnnotations)
		c.ExtraTaints = slices.Concat(template.Spec.Taints, c.ExtraTaints)
	}
}

// WithEventRecorder sends the node's events to the recorder.
func WithEventRecorder(recorder record.EventRecorder) Option {
	return func(n *Node) { n.events = recorder }
}

// WithWorkers sets how many pods are reconciled at once, up to the 128 that a peering allows.
func WithWorkers(workers int) Option { return func(n *Node) { n.workers = workers } }

// WithStatusErrorHandler is told of failed writes of the node's status. If it returns nil, the write is tried again.
func WithStatusErrorHandler(handler node.ErrorHandler) Option {
	return func(n *Node) { n.statusFailed = handler }
}

// WithListener serves the kubelet API on the listener, which Run closes, and not on InitConfig.DaemonPort.
func WithListener(listener net.Listener) Option { return func(n *Node) { n.listener = listener } }

// WithTLS says where the kubelet API's certificate comes from. By default it is self-signed.
func WithTLS(tls kubeletapi.TLS) Option { return func(n *Node) { n.tls = tls } }

// WithRemote joins the node to a peering's open remote cluster, running reflector and ledger. The caller then provisions
// storage, and calls Withdraw.
func WithRemote(r *remote.Cluster, dependencies *reflector.Reflector, ledger *placement.Ledger) Option {
	return func(n *Node) { n.remote, n.dependencies, n.ledger = r, dependencies, ledger }
}
