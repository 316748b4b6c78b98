// Package link is what gateways and agents ask of the Linux kernel: the VXLAN overlay between them, routes and nftables.
package link
