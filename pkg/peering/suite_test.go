package peering

import (
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

func TestPeering(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "peering")
}
