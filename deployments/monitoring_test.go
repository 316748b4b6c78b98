package deployments

import (
	"os"
	"regexp"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"github.com/prometheus/client_golang/prometheus"
	"sigs.k8s.io/yaml"

	"peerlet.dev/peerlet/pkg/metrics"
)

var _ = DescribeTable("every metric and label that is used exists", func(ctx SpecContext, file string) {
	registry := prometheus.NewRegistry()
	registered, _ := metrics.Register(ctx, registry, "spare")
	m := metrics.From(registered)
	m.QueueDepth.WithLabelValues("pods")
	m.Errors.WithLabelValues("pods")
	m.Capacity.WithLabelValues("spare", "cpu")
	families, err := registry.Gather()
	Expect(err).NotTo(HaveOccurred())
	names, labels := []string{}, []string{"le", "instance"}
	for _, family := range families {
		if name, sample := family.GetName(), family.GetMetric()[0]; sample.Histogram != nil {
			names = append(names, name+"_bucket", name+"_count", name+"_sum")
		} else {
			names = append(names, name)
		}
		for _, label := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, label.GetName())
		}
	}

	text, err := os.ReadFile(file)
	Expect(err).NotTo(HaveOccurred())
	Expect(yaml.YAMLToJSONStrict(text)).Error().NotTo(HaveOccurred())
	used := regexp.MustCompile(`peerlet_\w+`).FindAllString(string(text), -1)
	Expect(used).To(And(Not(BeEmpty()), HaveEach(BeElementOf(names))))
	for _, clause := range regexp.MustCompile(`by \(([^)]*)\)`).FindAllStringSubmatch(string(text), -1) {
		Expect(regexp.MustCompile(`\w+`).FindAllString(clause[1], -1)).To(HaveEach(BeElementOf(labels)))
	}
},
	Entry("in the alerts", "peerlet/files/alerts.yaml"),
	Entry("in the dashboard", "peerlet/files/dashboard.json"),
)
