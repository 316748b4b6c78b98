package part

import (
	"net/netip"
	"time"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
)

const (
	// GatewayPort takes WireGuard over UDP from anywhere, and over TCP from a port-forward.
	GatewayPort = 51820
	// StartedPort is open, for TCP, once a gateway has set up its links and rules.
	StartedPort = 51821

	// RangeBits is the size of the ranges that addresses are mapped in. Taking them from the addresses in use, and not
	// from the nodes' podCIDRs, suits every CNI.
	RangeBits = 16

	// PrivateKeyKey and ConfigKey are in the Secret that is named as the gateway.
	PrivateKeyKey = "private-key"
	ConfigKey     = "config"
	// AnnotationReport holds a Report, on a gateway's pod.
	AnnotationReport = v1alpha1.Prefix + "report"

	// Outage is how long a tunnel may be silent before it counts as down. A gateway restarts in less.
	Outage = 10 * time.Second
	// Silence is how much of that passes before a gateway reports it.
	Silence = 2500 * time.Millisecond
	// Grace is the rest: how long a reported silence is borne.
	Grace = Outage - Silence
)

// Name names the objects of one part of a peering's tunnel.
func Name(part, origin string) string { return part + "-" + origin }

// Config is what the parts on one side are told.
type Config struct {
	Home bool `json:"home,omitempty"`
	// PrivateKey is stored beside the rest.
	PrivateKey []byte `json:"-"`
	PeerKey    []byte `json:"peerKey,omitempty"`
	// LinkKey gives the overlay its identifiers, which keep other pods from sending into it.
	LinkKey []byte `json:"linkKey"`
	MTU     int    `json:"mtu"`
	// Endpoints are where the other gateway may be, as HOST:PORT.
	Endpoints []string `json:"endpoints,omitempty"`

	// Own has this cluster's ranges, and Peer the other's.
	Own      v1alpha1.Mappings `json:"own,omitempty"`
	Peer     v1alpha1.Mappings `json:"peer,omitempty"`
	Unmapped []v1alpha1.Range  `json:"unmapped,omitempty"`

	// The rest is for the remote side. Namespaces gives the home name of each remote namespace of the peering.
	Namespaces map[string]string `json:"namespaces,omitempty"`
	// Aliases turn the addresses that home's API shows into those that work here.
	Aliases v1alpha1.Mappings `json:"aliases,omitempty"`
	// NameServer is home's, as seen from here, and Domain is home's too.
	NameServer netip.Addr `json:"nameServer,omitzero"`
	Domain     string     `json:"domain,omitempty"`
}

// Report is what a gateway has found.
type Report struct {
	// Addresses are its node's.
	Addresses []netip.Addr `json:"addresses,omitempty"`
	Ranges    Ranges       `json:"ranges,omitzero"`
	// NameServer and Domain are its cluster's.
	NameServer netip.Addr `json:"nameServer,omitzero"`
	Domain     string     `json:"domain,omitempty"`
	Traffic    Traffic    `json:"traffic,omitzero"`
}

// Ranges hold all the addresses of a cluster that the other may need.
type Ranges struct {
	All []netip.Prefix `json:"all,omitempty"`
	// Inner are those with pods or Services and no node, so probably with no other host either.
	Inner []netip.Prefix `json:"inner,omitempty"`
}

// Traffic is zero while nothing arrives through the tunnel.
type Traffic struct {
	Transport v1alpha1.Transport `json:"transport"`
	RoundTrip time.Duration      `json:"roundTrip"`
	// Handshake is in Unix seconds.
	Handshake int64 `json:"handshake"`
}
