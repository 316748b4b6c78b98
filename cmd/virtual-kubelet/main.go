// Command virtual-kubelet makes a remote Kubernetes cluster a node of the home cluster.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // kubeconfigs that log in through OIDC

	"peerlet.dev/peerlet/pkg/cli"
)

// version is set by the Makefile.
var version string

func main() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50) // the heap is caches, and the program mostly waits, so memory is dearer than CPU
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(cli.Program{Version: version, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}.Main(ctx, os.Args[1:]))
}
