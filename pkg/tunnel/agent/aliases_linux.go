package agent

import (
	"context"
	"net/netip"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"

	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/tunnel/link"
	"peerlet.dev/peerlet/pkg/tunnel/part"
)

// offloaded is the peering's pods on a remote node, and its Services. At home it is nil.
type offloaded struct {
	pods     *live.Cache[*part.Pod]
	services *live.Cache[*corev1.Service]
}

func watchOffloaded(ctx context.Context, p *part.Part, changed func()) *offloaded {
	if p.Config.Get().Home {
		return nil
	}
	here := part.Ours(p.Origin)
	here.Fields = fields.OneTermEqualSelector("spec.nodeName", p.Node).String()
	o := &offloaded{p.WatchPods(ctx, "", here, changed), live.Watch[*corev1.Service](ctx, p.CoreV1().Services(""), part.Ours(p.Origin))}
	o.services.Subscribe(ctx, func(_, _ *corev1.Service) { changed() })
	return o
}

// aliases returns the rules that let offloaded pods, and no others, use the addresses that home's API shows. They come
// after kube-proxy's, and spare our own Services, which under IPVS it has not translated yet.
func (o *offloaded) aliases(ctx context.Context, config *part.Config, node netip.Addr) (map[string]link.Chain, map[string]link.Map, error) {
	if o == nil {
		return map[string]link.Chain{}, nil, nil
	}
	if err := live.Wait(ctx, o.pods, o.services); err != nil {
		return nil, nil, err
	}
	byAddress := func(key nftables.SetDatatype) link.Map {
		return link.Map{Key: key, Value: nftables.TypeVerdict, Elements: map[string]string{}}
	}
	pods, services, selves := byAddress(nftables.TypeIPAddr), byAddress(nftables.TypeIPAddr), byAddress(nftables.MustConcatSetType(nftables.TypeIPAddr, nftables.TypeIPAddr))
	for ip, pod := range config.Members(o.pods.All()) {
		if key := string(ip.AsSlice()); pod.Part == "" {
			pods.Elements[key], selves.Elements[key+key] = "alias", "hairpin"
		}
	}
	for _, service := range o.services.All() {
		if ip := cluster.IPv4(service.Spec.ClusterIPs...); ip.IsValid() {
			services.Elements[string(ip.AsSlice())] = "spare"
		}
	}
	source, destination := link.Source(), link.Destination()
	var rules []link.Rule
	for _, alias := range config.Aliases {
		if !alias.Range.Prefix().Contains(node) {
			rules = append(rules, link.All(destination.In(alias.Range.Prefix()), destination.Into(alias.SeenAs.Prefix())))
		}
	}
	return map[string]link.Chain{
		"destinations": {Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookPrerouting, Priority: nftables.ChainPriorityRef(*nftables.ChainPriorityNATDest + 10), Rules: []link.Rule{
			link.All(link.IPv4(), destination.Address(link.Register), link.Dispatch("services")),
			link.All(link.IPv4(), source.Address(link.Register), link.Dispatch("pods")),
		}},
		// A pod takes no packet from its own address.
		"own": {Type: nftables.ChainTypeNAT, Hook: nftables.ChainHookPostrouting, Priority: nftables.ChainPriorityRef(*nftables.ChainPriorityNATSource + 10), Rules: []link.Rule{
			link.All(link.IPv4(), source.Address(link.Register), destination.Address(link.Register+1), link.Dispatch("selves")),
		}},
		"alias": {Rules: rules}, "spare": {}, "hairpin": {Rules: []link.Rule{{&expr.Masq{}}}},
	}, map[string]link.Map{"pods": pods, "services": services, "selves": selves}, nil
}
