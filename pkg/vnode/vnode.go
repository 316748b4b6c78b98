// Package vnode runs one virtual node: its provider, pod reflector and kubelet API, started and stopped together.
//
// The node takes its capacity from the status of its ResourceOffer. Package peering keeps that up to date and holds
// a lease; a program that runs a Node by itself writes the status, and sees to it that only one process does.
package vnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"

	"github.com/virtual-kubelet/virtual-kubelet/node"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"

	"peerlet.dev/peerlet/pkg/home"
	"peerlet.dev/peerlet/pkg/kubeletapi"
	"peerlet.dev/peerlet/pkg/nodeprovider"
	"peerlet.dev/peerlet/pkg/placement"
	"peerlet.dev/peerlet/pkg/reflector"
	"peerlet.dev/peerlet/pkg/remote"
)

// ErrWithdrawn is how Run ends once a withdrawal has drained the node.
var ErrWithdrawn = errors.New("the offer is withdrawn")

// defaultWorkers start only as needed. A distant remote needs many, since each waits for one round trip at a time.
const defaultWorkers = 64

// Node is one virtual node. It runs once.
type Node struct {
	config       nodeprovider.InitConfig
	client       kubernetes.Interface
	informer     cache.SharedIndexInformer
	events       record.EventRecorder
	workers      int
	statusFailed node.ErrorHandler
	listener     net.Listener
	tls          kubeletapi.TLS
	remote       *remote.Cluster
	dependencies *reflector.Reflector
	ledger       *placement.Ledger

	started     atomic.Bool
	stopping    context.Context
	stop        context.CancelFunc
	ready, done chan struct{}
	err         error // set before done is closed
}

// New returns a node that has not started.
func New(config nodeprovider.InitConfig, options ...Option) (*Node, error) {
	n := &Node{config: config, workers: defaultWorkers, ledger: new(placement.Ledger), ready: make(chan struct{}), done: make(chan struct{})}
	n.config.Namespace, n.config.Peering = cmp.Or(config.Namespace, home.DefaultNamespace), cmp.Or(config.Peering, config.NodeName)
	for _, option := range options {
		option(n)
	}
	if err := CheckName(config.NodeName); err != nil {
		return nil, err
	}
	_, err := netip.ParseAddr(config.InternalIP)
	switch {
	case err != nil:
		return nil, fmt.Errorf("InternalIP: %w", err)
	case config.Home == nil && config.HomeConfig == nil, n.remote == nil && config.RemoteConfig == nil:
		return nil, errors.New("HomeConfig and RemoteConfig are required")
	case config.Home != nil && n.client != nil:
		return nil, errors.New("WithClient cannot replace the client of a shared Home")
	case n.workers < 1:
		return nil, errors.New("a node needs at least one worker")
	}
	n.stopping, n.stop = context.WithCancel(context.Background())
	return n, nil
}

// CheckName returns an error for a name that cannot be both a node's and a label's value.
func CheckName(name string) error {
	if problems := append(validation.IsDNS1123Subdomain(name), validation.IsValidLabelValue(name)...); len(problems) > 0 {
		return fmt.Errorf("%q cannot name a node: %s", name, strings.SplitN(problems[0], " (e.g.", 2)[0])
	}
	return nil
}

// Run serves the node until ctx ends or Shutdown is called, and then returns nil. The Node object and its remote pods
// stay. It returns ErrWithdrawn after a withdrawal, and remote.ErrRemapped when a new Node must take over.
func (n *Node) Run(ctx context.Context) error {
	if n.started.Swap(true) {
		return errors.New("the node has already run")
	}
	defer close(n.done)
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	defer context.AfterFunc(n.stopping, stop)()
	if err := n.run(ctx); ctx.Err() == nil {
		n.err = err
	}
	return n.err
}

// Ready is closed once the node is registered and its pods are being served.
func (n *Node) Ready() <-chan struct{} { return n.ready }

// WaitReady waits for Ready, and fails if the node stops or ctx ends first.
func (n *Node) WaitReady(ctx context.Context) error {
	select {
	case <-n.ready:
		return nil
	case <-n.done:
		return cmp.Or(n.err, errors.New("the node stopped before it was ready"))
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Done is closed once Run has stopped everything.
func (n *Node) Done() <-chan struct{} { return n.done }

// Err returns what Run did, or nil until Done is closed.
func (n *Node) Err() error {
	select {
	case <-n.done:
		return n.err
	default:
		return nil
	}
}

// Shutdown stops the node, and waits for that unless ctx ends first.
func (n *Node) Shutdown(ctx context.Context) error {
	if n.stop(); !n.started.Load() {
		return nil
	}
	select {
	case <-n.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
