package e2e

import (
	"strings"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

// compare plays a scenario on the real and the virtual node at once. What it reports must be the same on both, and as
// wanted. In it, NS and NODE stand for the home namespace and the node.
func compare(want string, scenario func(scope) string) {
	GinkgoHelper()
	var seen [2]string
	var failed [2]bool
	var playing sync.WaitGroup
	for i, s := range []scope{on(realNode), on(virtualNode)} {
		failed[i] = true
		playing.Go(func() {
			defer GinkgoRecover()
			seen[i], failed[i] = strings.NewReplacer(s.namespace, "NS", s.node, "NODE").Replace(scenario(s)), false
		})
	}
	playing.Wait()
	Expect(failed).To(BeZero())
	Expect(seen[0]).To(Equal(want), "on the real node")
	Expect(seen[1]).To(Equal(seen[0]), "on the virtual node")
}

// Same declares a spec that is one comparison.
func Same(text, want string, scenario func(scope) string) {
	It(text, Offset(1), Label("differential"), func() { compare(want, scenario) })
}

// Prints declares a comparison of what a script prints as the command of a pod.
func Prints(text, command, want string, changes ...change) {
	It(text, Offset(1), Label("differential"), func() {
		compare(want, func(s scope) string { return s.run("p", command, changes...) })
	})
}

func lines(parts ...string) string { return strings.Join(parts, "\n") }
