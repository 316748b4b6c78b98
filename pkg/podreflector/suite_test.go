package podreflector

import (
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

func TestPodReflector(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "Pod reflector")
}
