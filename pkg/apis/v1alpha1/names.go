package v1alpha1

// These names are stored in users' clusters. A change to one needs a migration.
const (
	// Prefix starts every label and annotation that Peerlet owns. Users' keys with it never leave home.
	Prefix = "peerlet.dev/"

	// TaintKey and TaintValue keep pods that did not ask for it off a virtual node.
	TaintKey   = "virtual-kubelet.io/provider"
	TaintValue = "peerlet"

	// Finalizer holds an offer until it is withdrawn, and a Node while it has offloaded pods.
	Finalizer = Prefix + "peering"

	// LabelOffload on a home namespace, with one of these values, is consent for all of its pods.
	LabelOffload  = Prefix + "offload"
	OffloadAllow  = "allow"
	OffloadBurst  = "burst"
	OffloadAlways = "always"

	// StorageClass is the class that Peerlet makes. Any class with this Provisioner gives remote volumes.
	StorageClass = "peerlet"
	Provisioner  = "remote.peerlet.dev"
	// AnnotationRemoteClaim on a home claim names an existing remote claim to use.
	AnnotationRemoteClaim = Prefix + "remote-claim"

	// LabelHomeCluster and LabelPeering say whose a remote object is. LabelOrigin is a digest of the two, because a
	// selector can exclude one label but not a pair.
	LabelHomeCluster = Prefix + "home-cluster"
	LabelPeering     = Prefix + "peering"
	LabelOrigin      = Prefix + "origin"
	// LabelHomeNamespace names the home namespace of a remote object or namespace.
	LabelHomeNamespace = Prefix + "home-namespace"

	// AnnotationHomeUID and AnnotationNode tie a remote pod to its home pod and virtual node.
	AnnotationHomeUID = Prefix + "home-uid"
	AnnotationNode    = Prefix + "node"

	// These list the keys that a remote object has from home, so that we remove only those.
	AnnotationCopiedLabels      = Prefix + "labels"
	AnnotationCopiedAnnotations = Prefix + "annotations"

	// AnnotationAttempt marks a home pod whose remote create may have been sent. Its value is the pod's UID,
	// a remote resourceVersion from before the create, and the remote namespace, with slashes between.
	AnnotationAttempt = Prefix + "attempt"
	// AnnotationRemoteNamespace and AnnotationRemoteNode tell users where a home pod runs.
	AnnotationRemoteNamespace = Prefix + "remote-namespace"
	AnnotationRemoteNode      = Prefix + "remote-node"

	// AnnotationExpose set to "true" on a home Service keeps its NodePort or LoadBalancer type remotely. On an Ingress it has that copied.
	AnnotationExpose = Prefix + "expose"
	// AddressPrefix and a peering's name make the annotation with the addresses that a published object has there.
	AddressPrefix = "address." + Prefix
	// AnnotationStatusFrom names the peering that has put its addresses into a published object's status.
	AnnotationStatusFrom = Prefix + "status-from"

	// LabelJoined, set to "true", marks a remote Service that also leads to home's pods, and the EndpointSlices that list those.
	LabelJoined = Prefix + "joined"
	// AnnotationTunnelDNS has the address of the tunnel's name server, on a remote pod that resolves names through it.
	AnnotationTunnelDNS = Prefix + "tunnel-dns"
	// LabelTunnelPart has one of these values on the pods of a tunnel, which also have LabelOrigin.
	LabelTunnelPart = Prefix + "tunnel-part"
	PartGateway     = "gateway"
	PartAgent       = "agent"
	PartDNS         = "dns"

	// PodOffloaded is the home pod condition that is True once the remote cluster has accepted the pod.
	PodOffloaded = Prefix + "Offloaded"
	// ReasonRefused is its reason, and the pod's, while Peerlet will not offload the pod.
	ReasonRefused = "OffloadRefused"
	// ReasonCapacityUnknown is why an offer or a node is not Ready before the remote has been measured.
	ReasonCapacityUnknown = "CapacityUnknown"
)

// TunnelDNSPort is where the pods of the tunnel's name server listen, behind port 53 of its Service.
const TunnelDNSPort = 5353

// OffloadPolicies returns the values of LabelOffload.
func OffloadPolicies() []string { return []string{OffloadAllow, OffloadBurst, OffloadAlways} }
