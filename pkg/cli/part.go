package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"peerlet.dev/peerlet/pkg/tunnel"
	"peerlet.dev/peerlet/pkg/tunnel/part"
)

// partCommand is what a tunnel's pods run.
func partCommand() *cobra.Command {
	return &cobra.Command{
		Use: tunnel.PartCommand + " PART ORIGIN", Hidden: true, Args: cobra.ExactArgs(2),
		Short: "Run a part of a tunnel, as its pods do", Example: "  virtual-kubelet tunnel-part gateway 0a584ea96d33838c",
		RunE: func(command *cobra.Command, args []string) error {
			run := parts()[args[0]]
			if run == nil {
				return fmt.Errorf("this build has no tunnel part %q", args[0])
			}
			p, err := part.Start(command.Context(), args[1])
			if err != nil {
				return err
			}
			return run(command.Context(), p)
		},
	}
}
