package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// TunnelEndpoint is the pod network to the peer of the same name. Without one, offloaded pods have no address at home.
//
// +kubebuilder:object:root=true
// +kubebuilder:metadata:annotations="peerlet.dev/revision=1"
// +kubebuilder:resource:shortName=tunnel;tunnels,categories=peerlet
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Backend,type=string,JSONPath=`.spec.backend`
// +kubebuilder:printcolumn:name=Status,type=string,JSONPath=`.status.connection.status`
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

// TunnelEndpointSpec says how the pod networks are joined.
type TunnelEndpointSpec struct {
	// Backend is Routed where pod addresses already route between the clusters. Whoever knows may then write the status.
	Backend Backend `json:"backend"`
}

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
}

// Connection says whether traffic flows.
type Connection struct {
	// Status is connecting, connected or error.
	Status ConnectionStatus `json:"status,omitempty"`
	// Message names the cause, and is shown on the node.
	Message string `json:"message,omitempty"`
}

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
