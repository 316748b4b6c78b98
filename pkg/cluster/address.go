package cluster

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Loopback reports whether the server's address means something only on this machine.
func (c *Connection) Loopback() bool {
	host := c.CoreV1().RESTClient().Get().URL().Hostname()
	ip := net.ParseIP(host)
	return ip.IsLoopback() || ip.IsUnspecified() || host == "localhost"
}

// Advertised returns the host and port at which the cluster's own pods reach the API server.
func (c *Connection) Advertised(ctx context.Context) (string, error) {
	slice, err := c.DiscoveryV1().EndpointSlices(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("reading the API server's address: %w", err)
	}
	if len(slice.Endpoints) == 0 || len(slice.Ports) == 0 || slice.Ports[0].Port == nil {
		return "", errors.New("the API server advertises no address")
	}
	return net.JoinHostPort(slice.Endpoints[0].Addresses[0], strconv.Itoa(int(*slice.Ports[0].Port))), nil
}
