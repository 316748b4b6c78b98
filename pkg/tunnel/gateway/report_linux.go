package gateway

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/tunnel/part"
	"peerlet.dev/peerlet/pkg/work"
)

// publish keeps the gateway's report on its pod until ctx ends.
func publish(ctx context.Context, p *part.Part, report part.Report, ranges *live.Value[*part.Ranges], traffic *live.Value[part.Traffic]) {
	work.Retry(ctx, "node", func(ctx context.Context) error {
		node, err := p.CoreV1().Nodes().Get(ctx, p.Node, metav1.GetOptions{})
		for _, address := range node.Status.Addresses {
			if ip := cluster.IPv4(address.Address); ip.IsValid() && address.Type != corev1.NodeHostName {
				report.Addresses = append(report.Addresses, ip)
			}
		}
		return err
	})
	loop := work.NewLoop(ctx, "report")
	ranges.Follow(ctx, loop.Wake)
	traffic.Follow(ctx, loop.Wake)
	var published []byte
	loop.Run(ctx, func(ctx context.Context) error {
		if report.Traffic = traffic.Get(); ranges.Get() != nil {
			report.Ranges = *ranges.Get()
		}
		text, err := json.Marshal(report)
		if err != nil || bytes.Equal(text, published) {
			return err
		}
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, part.AnnotationReport, text)
		published = nil // a write that fails may have landed
		if _, err = p.CoreV1().Pods(p.Namespace).Patch(ctx, p.Pod, types.MergePatchType, patch, metav1.PatchOptions{}); err == nil {
			published = text
		}
		return err
	})
}
