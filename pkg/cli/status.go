package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"peerlet.dev/peerlet/pkg/capacity"
	"peerlet.dev/peerlet/pkg/report"
	"peerlet.dev/peerlet/pkg/work"
)

func (o *options) statusCommand() *cobra.Command {
	var (
		output string
		watch  bool
	)
	command := &cobra.Command{
		Use:               "status [NAME...]",
		Short:             "Show each peer's health, capacity and stuck pods",
		Example:           "  virtual-kubelet status\n  virtual-kubelet status spare --watch\n  virtual-kubelet status -o json",
		ValidArgsFunction: o.completePeers,
		RunE: func(command *cobra.Command, names []string) error {
			if !slices.Contains([]string{"", "json", "yaml"}, output) {
				return fmt.Errorf("--output %q is unknown; use json or yaml", output)
			}
			return o.status(command.Context(), names, output, watch)
		},
	}
	command.Flags().StringVarP(&output, "output", "o", "", "print json or yaml")
	command.Flags().BoolVarP(&watch, "watch", "w", false, "print again at each change")
	return command
}

func (o *options) status(ctx context.Context, names []string, output string, watch bool) error {
	h, homeID, err := o.connectHome(ctx)
	if err != nil {
		return err
	}
	if _, err := listOffers(ctx, h, names); err != nil {
		return err
	}
	if watch {
		h.Probe(ctx, "home", h.Ping)
	}
	watcher := report.Watch(ctx, h)
	for shown := []byte(nil); ; {
		all, err := watcher.Report(ctx, homeID, names)
		if err != nil {
			return explain(err)
		}
		text, err := o.render(all, output)
		if err != nil {
			return err
		}
		switch {
		case bytes.Equal(text, shown):
		case watch && output == "" && isTerminal(o.stdout):
			fmt.Fprintf(o.stdout, "\x1b[H\x1b[2J%s", text)
		case shown != nil && output != "json":
			fmt.Fprintf(o.stdout, "---\n%s", text)
		default:
			fmt.Fprintf(o.stdout, "%s", text)
		}
		if shown = text; !watch || !work.Sleep(ctx, time.Second) {
			return nil
		}
	}
}

func (o *options) render(all report.Summary, output string) ([]byte, error) {
	switch output {
	case "json":
		text, err := json.MarshalIndent(all, "", "  ")
		return append(text, '\n'), err
	case "yaml":
		return yaml.Marshal(all)
	}
	var text bytes.Buffer
	fmt.Fprintf(&text, "Home cluster %s\n", all.HomeClusterID)
	if len(all.Peers) == 0 {
		fmt.Fprintf(&text, "No peers in namespace %s. Add one with `virtual-kubelet peer --remote FILE`.\n", o.namespace)
	}
	for _, peer := range all.Peers {
		o.renderPeer(&text, peer)
	}
	return text.Bytes(), nil
}

func (o *options) renderPeer(to io.Writer, peer report.Peer) {
	health := green.on(o.stdout, "Ready")
	if !peer.Ready {
		health = red.on(o.stdout, "NotReady") + "  " + peer.Reason + ": " + plain(peer.Message)
	}
	if peer.Terminating != "" {
		health += "  " + yellow.on(o.stdout, peer.Terminating)
	}
	fmt.Fprintf(to, "\n%s  %s\n", bold.on(o.stdout, peer.Name), health)
	table := tabwriter.NewWriter(to, 0, 0, 2, ' ', 0)
	for _, name := range slices.Sorted(maps.Keys(peer.Offered)) {
		if offered, used := peer.Offered[name], peer.Used[name]; !used.IsZero() || !offered.IsZero() && name != corev1.ResourceEphemeralStorage {
			fmt.Fprintf(table, "  %s\t%s %s of %s\n", name, bar(used, offered), amount(name, used), bound(name, offered))
		}
	}
	for _, node := range peer.Nodes {
		if node.Name != peer.Name || len(peer.Nodes) > 1 {
			state := cmp.Or(node.Terminating, map[bool]string{true: "Ready", false: "NotReady"}[node.Ready])
			fmt.Fprintf(table, "  node\t%s cpu of %s, %s\n", bar(*node.Used.Cpu(), *node.Offered.Cpu()), node.Name, state)
		}
	}
	fmt.Fprintf(table, "  network\t%s\n", plain(peer.Network))
	if peer.Credentials != "" {
		fmt.Fprintf(table, "  kubeconfig\t%s\n", plain(peer.Credentials))
	}
	const most = 20
	for _, pod := range peer.Stuck[:min(most, len(peer.Stuck))] {
		fmt.Fprintf(table, "  stuck\t%s/%s%s: %s: %s\n", pod.Namespace, pod.Name, strings.TrimSuffix(" (holds up "+pod.Owner+")", " (holds up )"), pod.Reason, plain(pod.Message))
	}
	if len(peer.Stuck) > most {
		fmt.Fprintf(table, "  stuck\t%d more; -o yaml lists them\n", len(peer.Stuck)-most)
	}
	_ = table.Flush() // into memory
}

func bar(used, offered resource.Quantity) string {
	const width = 20
	filled := width
	if used.Cmp(offered) < 0 {
		filled = int(math.Ceil(width * used.AsApproximateFloat64() / offered.AsApproximateFloat64()))
	}
	return "[" + strings.Repeat("#", filled) + strings.Repeat("-", width-filled) + "]"
}

func bound(name corev1.ResourceName, offered resource.Quantity) string {
	if capacity.IsAmple(name, offered) {
		return "no known limit"
	}
	return amount(name, offered)
}

func amount(name corev1.ResourceName, quantity resource.Quantity) string {
	switch size := quantity.AsApproximateFloat64(); {
	case !capacity.InBytes(name):
		return strconv.FormatFloat(float64(quantity.MilliValue())/1000, 'f', -1, 64)
	case size < 1<<30:
		return fmt.Sprintf("%.0fMi", size/(1<<20))
	default:
		return fmt.Sprintf("%.1fGi", size/(1<<30))
	}
}
