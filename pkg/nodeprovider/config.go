package nodeprovider

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/live"
)

// InitConfig describes one virtual node.
type InitConfig struct {
	HomeConfig, RemoteConfig *rest.Config
	// HomeClusterID and RemoteClusterID are the UIDs of the clusters' kube-system namespaces. They annotate the node.
	HomeClusterID, RemoteClusterID string
	// Namespace holds the ResourceOffer and TunnelEndpoint, which are named as the peering. A shared Home has its own.
	Namespace, NodeName string
	// Peering is needed only for the node of one group of an offer. It defaults to NodeName.
	Peering string
	// InternalIP and DaemonPort are where the kubelet API listens.
	InternalIP string
	DaemonPort uint16
	// AddressType is what InternalIP is published as, where that type would be unsafe. Optional.
	AddressType corev1.NodeAddressType
	// Version is reported as the kubelet's.
	Version string

	ExtraLabels, ExtraAnnotations map[string]string
	ExtraTaints                   []corev1.Taint

	// InformerResyncPeriod, if set, is how often the node is checked although nothing has changed.
	InformerResyncPeriod time.Duration
	// PingDisabled takes the remote cluster to be healthy, without asking it.
	PingDisabled bool
	// PodProviderStopper, if set, is closed once a withdrawal has drained the node.
	PodProviderStopper chan struct{}

	// Home, Pods and Health are shared with other parts where set, and are otherwise the provider's own.
	Home   *home.Cluster
	Pods   *live.Cache[*corev1.Pod]
	Health *cluster.Health
	// RemoteEmpty, if set, reports whether it is certain that the node has no pods left remotely.
	RemoteEmpty func() bool
}

func (c *InitConfig) peering() string { return cmp.Or(c.Peering, c.NodeName) }
