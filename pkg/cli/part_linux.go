package cli

import (
	"context"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/tunnel/agent"
	"peerlet.dev/peerlet/pkg/tunnel/dns"
	"peerlet.dev/peerlet/pkg/tunnel/gateway"
	"peerlet.dev/peerlet/pkg/tunnel/part"
)

func parts() map[string]func(context.Context, *part.Part) error {
	return map[string]func(context.Context, *part.Part) error{v1alpha1.PartGateway: gateway.Run, v1alpha1.PartAgent: agent.Run, v1alpha1.PartDNS: dns.Run}
}
