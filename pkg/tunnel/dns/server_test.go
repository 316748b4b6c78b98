package dns

import (
	"github.com/miekg/dns"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

var _ = It("passes over a query whose header promises a question that is not there", func(ctx SpecContext) {
	query := new(dns.Msg)
	Expect(query.Unpack([]byte{0, 1, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0})).To(Succeed())
	Expect(func() { new(server).serve(ctx, nil, query) }).NotTo(Panic())
})
