package nodeprovider

import (
	"testing"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

func TestNodeprovider(t *testing.T) {
	RegisterFailHandler(Fail)
	RunSpecs(t, "nodeprovider")
}
