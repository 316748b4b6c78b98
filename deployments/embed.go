// Package deployments holds the manifests that the program installs.
package deployments

import "embed"

// CRDs holds the generated CustomResourceDefinitions, which the chart installs too.
//
//go:embed peerlet/crds/*.yaml
var CRDs embed.FS
