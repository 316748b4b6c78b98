//go:build !linux

package cli

import (
	"context"

	"peerlet.dev/peerlet/pkg/tunnel/part"
)

// parts run only in pods, so only on Linux.
func parts() map[string]func(context.Context, *part.Part) error { return nil }
