package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"peerlet.dev/peerlet/pkg/live"
)

// A silent server is reported after at most probeInterval + probeStrikes × ProbeTimeout.
const (
	probeInterval = 2 * time.Second
	// ProbeTimeout is how long a server has to answer a small request.
	ProbeTimeout = 3500 * time.Millisecond
	probeStrikes = 3
)

// The reasons of a Fault.
const (
	Unreachable         = "Unreachable"
	CredentialsRejected = "CredentialsRejected"
	WrongCluster        = "WrongCluster"
	BadKubeconfig       = "BadKubeconfig"
)

// Fault is why a cluster cannot be used.
type Fault struct{ Reason, Message string }

func (f *Fault) Error() string { return f.Message }

// Health holds a cluster's present fault, or nil.
type Health = live.Value[*Fault]

// Diagnose turns the error of a request into a fault. Only Unreachable passes by itself.
func (c *Connection) Diagnose(err error) *Fault {
	if fault, ok := errors.AsType[*Fault](err); ok || err == nil {
		return fault
	}
	host := c.Config.Host
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return &Fault{BadKubeconfig, fmt.Sprintf("the kubeconfig does not trust %s (%v); get a current kubeconfig for that cluster", host, err)}
	}
	network, _ := errors.AsType[*net.OpError](err)
	switch {
	case apierrors.IsUnauthorized(err), network != nil && network.Op == "remote error":
		return &Fault{CredentialsRejected, fmt.Sprintf("%s rejects the credentials (%v); they are wrong or have expired, so renew the kubeconfig", host, err)}
	case apierrors.IsForbidden(err):
		return &Fault{CredentialsRejected, fmt.Sprintf("%s denies a right (%v); use credentials that have it", host, err)}
	case network == nil && strings.Contains(err.Error(), "getting credentials: "): // client-go gives these errors no type
		return &Fault{CredentialsRejected, fmt.Sprintf("the kubeconfig's credential plugin failed (%v); install it or log in again", OneLine(err))}
	}
	return &Fault{Unreachable, fmt.Sprintf("%s does not answer: %v", host, err)}
}

// AwaitHealth waits until the cluster has no fault, and reports false if ctx ended first.
func (c *Connection) AwaitHealth(ctx context.Context) bool {
	return c.Health.Await(ctx, func(fault *Fault) bool { return fault == nil })
}

// Probe keeps Health up to date with the results of check until ctx ends. It returns once Health is first known.
func (c *Connection) Probe(ctx context.Context, side string, check func(context.Context) error) {
	log, known := klog.FromContext(ctx).WithValues("cluster", side), false
	probe := func(ctx context.Context) {
		var fault *Fault
		for strike := range probeStrikes {
			pause := time.After(probeInterval / 4)
			err := check(ctx)
			if known && apierrors.IsTooManyRequests(err) {
				return // a busy server is alive, but has not said who it is
			}
			if fault = c.Diagnose(err); fault == nil || fault.Reason == WrongCluster || ctx.Err() != nil {
				break
			}
			// Watches on a black-holed socket would outlast the repair, and the last try tells whether only the socket is dead.
			if strike > 0 && fault.Reason == Unreachable {
				c.dialer.CloseAll()
			}
			<-pause
		}
		switch old := c.Health.Get(); {
		case ctx.Err() != nil:
		case fault == nil && old != nil:
			log.Info("The cluster answers again")
			c.Health.Set(nil)
		case fault != nil && (old == nil || old.Reason != fault.Reason):
			log.Error(fault, "Cannot use the cluster")
			c.Health.Set(fault)
		}
	}
	probe(ctx)
	known = true
	go func() {
		_ = wait.PollUntilContextCancel(ctx, probeInterval, false, func(ctx context.Context) (bool, error) {
			probe(ctx)
			return false, nil
		})
	}()
}

// Ping checks that the server answers.
func (c *Connection) Ping(ctx context.Context) error {
	_, err := c.Identify(ctx)
	return err
}
