// Package report sums up peerings for people, from what the home cluster holds.
package report

import (
	corev1 "k8s.io/api/core/v1"
)

// NotServed is the reason of a peer whose lease no process holds.
const NotServed = "NotServed"

// Summary is the state of all peers.
type Summary struct {
	HomeClusterID string `json:"homeClusterID"`
	Peers         []Peer `json:"peers"`
}

// Peer is the state of one.
type Peer struct {
	Name    string `json:"name"`
	Ready   bool   `json:"ready"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
	// Unreachable is whether nothing can be done in the remote cluster now.
	Unreachable bool `json:"-"`
	// Terminating is Draining or Drained, if either.
	Terminating string `json:"terminating,omitempty"`
	// Leader is the process that serves it.
	Leader string `json:"leader,omitempty"`
	// Credentials says why the newest kubeconfig is not in use.
	Credentials string              `json:"credentials,omitempty"`
	Network     string              `json:"network"`
	Offered     corev1.ResourceList `json:"offered"`
	Used        corev1.ResourceList `json:"used"`
	// Nodes has the same for each virtual node.
	Nodes []Node `json:"nodes"`
	// Pods counts the unfinished pods that are, or wait to be, offloaded.
	Pods  int     `json:"pods"`
	Stuck []Stuck `json:"stuck"`
}

// Node is the state of one virtual node.
type Node struct {
	Name        string              `json:"name"`
	Ready       bool                `json:"ready"`
	Terminating string              `json:"terminating,omitempty"`
	Offered     corev1.ResourceList `json:"offered"`
	Used        corev1.ResourceList `json:"used"`
}

// Stuck is a pod that does not get on by itself.
type Stuck struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Owner is the controller whose rollout it holds up, as Kind/name.
	Owner   string `json:"owner,omitempty"`
	Reason  string `json:"reason"`
	Message string `json:"message"`
}
