package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// TunnelEndpoint is the pod network to the peer of the same name. Without one, offloaded pods have no address at home.
//
// +kubebuilder:object:root=true
// +kubebuilder:metadata:annotations="peerlet.dev/revision=2"
// +kubebuilder:resource:shortName=tunnel;tunnels,categories=peerlet
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Backend,type=string,JSONPath=`.spec.backend`
// +kubebuilder:printcolumn:name=Status,type=string,JSONPath=`.status.connection.status`
// +kubebuilder:printcolumn:name=Transport,type=string,JSONPath=`.status.connection.transport`
// +kubebuilder:printcolumn:name=RTT,type=string,JSONPath=`.status.connection.roundTrip`
// +kubebuilder:printcolumn:name=Handshake,type=date,JSONPath=`.status.connection.lastHandshake`
// +kubebuilder:printcolumn:name=Message,type=string,JSONPath=`.status.connection.message`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type TunnelEndpoint struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   TunnelEndpointSpec   `json:"spec"`
	Status TunnelEndpointStatus `json:"status,omitzero"`
}

// Backend is a kind of pod network.
// +kubebuilder:validation:Enum=WireGuard;Routed
type Backend string

// The backends.
const (
	BackendWireGuard Backend = "WireGuard"
	BackendRouted    Backend = "Routed"
)

// TunnelEndpointSpec says how the pod networks are joined. All but the backend is for WireGuard.
// +kubebuilder:validation:XValidation:rule="self.backend == oldSelf.backend && (has(self.addressPool) ? has(oldSelf.addressPool) && self.addressPool == oldSelf.addressPool : !has(oldSelf.addressPool)) && (has(self.unmapped) ? has(oldSelf.unmapped) && self.unmapped == oldSelf.unmapped : !has(oldSelf.unmapped))",message="backend, addressPool and unmapped decide the pods' addresses, so delete the TunnelEndpoint to change them"
type TunnelEndpointSpec struct {
	// Backend is WireGuard for Peerlet's own tunnel, or Routed where pod addresses already route between the clusters.
	// Whoever knows may then write the status.
	Backend Backend `json:"backend"`

	// AddressPool gives the addresses under which each cluster sees the other. Neither may use it for anything else.
	// Unset, it is 240.0.0.0/5.
	// +kubebuilder:validation:XValidation:rule="!isCIDR(self) || cidr(self).prefixLength() <= 14",message="must be a /14 or larger"
	AddressPool Range `json:"addressPool,omitempty"`

	// Unmapped lists pod ranges that only one of the clusters uses. Their addresses stay the same in the other.
	// +kubebuilder:validation:MaxItems=16
	Unmapped []Range `json:"unmapped,omitempty"`

	// HomeEndpoint is one more address at which to try the home gateway, such as a forwarded port or a load balancer's.
	HomeEndpoint HostPort `json:"homeEndpoint,omitempty"`
	// RemoteEndpoint is the same for the remote gateway.
	RemoteEndpoint HostPort `json:"remoteEndpoint,omitempty"`

	// MTU is the largest packet that the tunnel carries whole. Both pod networks, and the path between the clusters,
	// must carry 60 bytes more. Unset, it is 1340.
	// +kubebuilder:validation:Minimum=576
	// +kubebuilder:validation:Maximum=8900
	MTU int32 `json:"mtu,omitempty"`

	// KeyLifetime is how long a gateway keeps its key. Unset, it is 720h.
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:XValidation:rule="duration(self) >= duration('10s')",message="must be a duration such as 24h"
	KeyLifetime *metav1.Duration `json:"keyLifetime,omitempty"`
}

// HostPort is a name or IPv4 address, and a UDP port.
// +kubebuilder:validation:MaxLength=260
// +kubebuilder:validation:XValidation:rule="self.matches('^[a-z0-9]([-.a-z0-9]*[a-z0-9])?:[1-9][0-9]{0,4}$') && int(self.split(':')[1]) < 65536",message="must be HOST:PORT with a name or an IPv4 address"
type HostPort string

// ConnectionStatus is the state of a pod network.
// +kubebuilder:validation:Enum=connecting;connected;error
type ConnectionStatus string

// The states.
const (
	Connecting      ConnectionStatus = "connecting"
	Connected       ConnectionStatus = "connected"
	ConnectionError ConnectionStatus = "error"
)

// TunnelEndpointStatus is the observed state.
type TunnelEndpointStatus struct {
	// Connection says whether traffic flows.
	Connection Connection `json:"connection,omitzero"`
	// HomeRanges says how offloaded pods see home's addresses. Ranges are added as they come into use, and then stay.
	HomeRanges Mappings `json:"homeRanges,omitempty"`
	// RemoteRanges says how home sees the addresses of offloaded pods.
	RemoteRanges Mappings `json:"remoteRanges,omitempty"`
	// Image is the last --image that Peerlet was given. The parts keep it if a process has none.
	Image string `json:"image,omitempty"`
	// DNS is what offloaded pods resolve names with.
	DNS DNS `json:"dns,omitzero"`
}

// DNS is the tunnel's name server in the remote cluster.
type DNS struct {
	// Address is that of its Service.
	Address string `json:"address,omitempty"`
	// Domain is the home cluster's, such as cluster.local.
	Domain string `json:"domain,omitempty"`
}

// Transport is how a tunnel's packets travel.
// +kubebuilder:validation:Enum=UDP;PortForward
type Transport string

// The transports.
const (
	TransportUDP         Transport = "UDP"
	TransportPortForward Transport = "PortForward"
)

// Connection says whether traffic flows.
type Connection struct {
	// Status is connecting, connected or error.
	Status ConnectionStatus `json:"status,omitempty"`
	// Message names the cause, and is shown on the node.
	Message string `json:"message,omitempty"`
	// Transport is UDP between the gateways, or PortForward through both API servers.
	Transport Transport `json:"transport,omitempty"`
	// RoundTrip is between the gateways, as of the last handshake or change of transport.
	RoundTrip metav1.Duration `json:"roundTrip,omitzero"`
	// LastHandshake is WireGuard's, which it renews every two minutes.
	LastHandshake metav1.Time `json:"lastHandshake,omitzero"`
}

// WireGuard reports whether there is a tunnel and it is Peerlet's own. The receiver may be nil.
func (t *TunnelEndpoint) WireGuard() bool { return t != nil && t.Spec.Backend == BackendWireGuard }

// Down reports whether there is a tunnel and it carries no traffic. The receiver may be nil.
func (t *TunnelEndpoint) Down() bool {
	return t != nil && t.Status.Connection.Status != Connected
}

// TunnelEndpointList is a list of tunnels.
// +kubebuilder:object:root=true
type TunnelEndpointList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []TunnelEndpoint `json:"items"`
}
