// Package cluster connects to one API server, home or remote: kubeconfig, clients, identity and health.
package cluster

import (
	"context"
	"net"
	"net/http"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"
)

// Connection is the clients of one API server.
type Connection struct {
	kubernetes.Interface
	Config *rest.Config
	HTTP   *http.Client
	Health Health

	dialer *connrotation.Dialer
}

// Connect prepares the clients, without a request. Their sockets are closed when ctx ends.
func Connect(ctx context.Context, config *rest.Config) (*Connection, error) {
	config = rest.CopyConfig(config)
	if config.Dial == nil {
		config.Dial = dial
	}
	c := &Connection{Config: config, dialer: connrotation.NewDialer(config.Dial)}
	config.Dial = c.dialer.DialContext
	// Workers bound the requests in flight, and the server's priority and fairness does the rest.
	config.QPS = -1
	config.ContentType = runtime.ContentTypeProtobuf
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	config.UserAgent = "peerlet"
	config.WarningHandler = rest.NoWarnings{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return fenced{next} })

	var err error
	if c.HTTP, err = rest.HTTPClientFor(config); err != nil {
		return nil, err
	}
	if c.Interface, err = kubernetes.NewForConfigAndClient(config, c.HTTP); err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, c.dialer.CloseAll)
	return c, nil
}

// dial makes sockets that discard what is unsent when closed. The kernel would otherwise deliver a request that we
// have given up on, minutes later, once a partition heals.
func dial(ctx context.Context, network, address string) (net.Conn, error) {
	conn, err := (&net.Dialer{Timeout: ProbeTimeout, KeepAlive: 15 * time.Second}).DialContext(ctx, network, address)
	if socket, ok := conn.(*net.TCPConn); ok {
		_ = socket.SetLinger(0) // fails only on a socket that is already dead
	}
	return conn, err
}

// Identify returns the cluster's identity, the UID of its kube-system namespace.
func (c *Connection) Identify(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, ProbeTimeout)
	defer cancel()
	var namespace corev1.Namespace
	err := c.CoreV1().RESTClient().Get().Resource("namespaces").Name(metav1.NamespaceSystem).MaxRetries(0).Do(ctx).Into(&namespace)
	return string(namespace.UID), err
}
