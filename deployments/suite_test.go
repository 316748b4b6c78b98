package deployments

import (
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

func TestDeployments(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "deployments")
}
