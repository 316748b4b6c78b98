package remote

import (
	"context"
	"strings"

	"k8s.io/klog/v2"
)

// reportLimits says once which features the credentials are too narrow for, going by the first namespace in use.
func (c *Cluster) reportLimits(ctx context.Context, namespace string, granted bool) {
	var off []string
	for _, feature := range append(Features(namespace), StatsFeature(c.Origin.HomeID, granted)) {
		if missing, err := c.Missing(ctx, feature.Rights...); err == nil && len(missing) > 0 {
			off = append(off, feature.Name)
		}
	}
	if len(off) > 0 {
		klog.FromContext(ctx).Info("The remote credentials are too narrow for some features; `virtual-kubelet check` names the rights", "off", strings.Join(off, "; "))
	}
}
