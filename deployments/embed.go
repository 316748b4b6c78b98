// Package deployments holds the manifests that the program installs.
package deployments

import "embed"

// CRDs holds the generated CustomResourceDefinitions, under crds/.
//
//go:embed crds/*.yaml
var CRDs embed.FS
