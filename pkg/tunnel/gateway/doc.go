// Package gateway is one end of a tunnel. It runs in a pod, whose network namespace it has to itself.
//
// Between the gateways, both addresses of a packet are those that the other cluster sees. Each gateway translates its
// own cluster's, and has a route for each pod that may use the tunnel. A packet to or from any other address finds none.
package gateway
