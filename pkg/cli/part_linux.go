package cli

import (
	"context"

	"peerlet.dev/peerlet/pkg/tunnel/agent"
	"peerlet.dev/peerlet/pkg/tunnel/dns"
	"peerlet.dev/peerlet/pkg/tunnel/gateway"
	"peerlet.dev/peerlet/pkg/tunnel/part"
)

func parts() map[string]func(context.Context, *part.Part) error {
	return map[string]func(context.Context, *part.Part) error{part.Gateway: gateway.Run, part.Agent: agent.Run, part.DNS: dns.Run}
}
