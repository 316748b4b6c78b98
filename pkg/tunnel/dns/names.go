package dns

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/cluster"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/tunnel/part"
)

// ttl is that of the answers that are made here, in seconds.
const ttl = 5

// names decides the answer to one query.
type names struct {
	config       *part.Config
	remoteDomain string
	// suffix ends the names that Peerlet has made up for namespaces.
	suffix string
	// services finds our copy of a Service in a remote namespace.
	services func(namespace, name string) *corev1.Service
	// identify returns the client, or nil if it is not ours. Such a one learns only what the remote's DNS would tell it.
	identify func() *part.Pod
	// These return nil for no answer.
	askHome, askRemote func(dns.Question) *dns.Msg
}

func (n names) answer(question dns.Question) *dns.Msg {
	if reversed, found := strings.CutSuffix(strings.ToLower(question.Name), ".in-addr.arpa."); found {
		return n.reverse(question, reversed)
	}
	if n.ownName(question.Name) {
		return n.askRemote(question)
	}
	if n.config.Domain == "" || !n.atHome(question.Name) {
		if dns.IsSubDomain(dns.Fqdn(n.remoteDomain), question.Name) {
			return missing()
		}
		return n.askRemote(question)
	}
	// Even a name that needs nothing of home waits for this, so that the pod can use the tunnel once it has an answer.
	client := n.identify()
	if ip := n.joined(question.Name); ip.IsValid() && (question.Qtype == dns.TypeA || question.Qtype == dns.TypeAAAA) {
		return only(question, ip)
	}
	if client == nil {
		return n.withoutHome(question, nil)
	}
	// A pod that builds a name from its own address uses the one that it has here.
	if labels := below(question.Name, "pod", n.config.Domain); len(labels) == 2 && labels[0] == strings.ReplaceAll(client.IP.String(), ".", "-") {
		return only(question, client.IP)
	}
	answer := n.askHome(question)
	if answer == nil {
		return n.withoutHome(question, client)
	}
	answer.Answer, answer.Extra = slices.DeleteFunc(answer.Answer, n.unusable), slices.DeleteFunc(answer.Extra, n.unusable)
	// What an outside name means at home could be a stranger here, so the target of an ExternalName is the remote's to resolve.
	if last := len(answer.Answer) - 1; last >= 0 && question.Qtype != dns.TypeCNAME {
		if alias, ok := answer.Answer[last].(*dns.CNAME); ok && !n.atHome(alias.Target) {
			question.Name = alias.Target
			outside := n.askRemote(question)
			if outside == nil {
				return nil
			}
			answer.Rcode, answer.Answer = outside.Rcode, append(answer.Answer, outside.Answer...)
		}
	}
	return answer
}

// ownName reports whether a name is that of one of our pods in a renamed namespace, as `hostname -f` gives it. A name
// that a user has chosen for that namespace could be another one's at home, and then means what it does there.
func (n names) ownName(name string) bool {
	labels := below(name, "svc", n.remoteDomain)
	return len(labels) == 3 && n.config.Namespaces[labels[2]] != "" && n.services(labels[2], labels[1]) != nil &&
		(!n.atHome(name) || strings.HasSuffix(labels[2], n.suffix))
}

func (n names) atHome(name string) bool { return dns.IsSubDomain(dns.Fqdn(n.config.Domain), name) }

// below returns the labels of a name below svc or pod in a cluster's domain.
func below(name, kind, domain string) []string {
	if rest, found := strings.CutSuffix(strings.ToLower(name), "."+kind+"."+domain+"."); found {
		return dns.SplitDomainName(rest)
	}
	return nil
}

// copyOf returns the remote copy of the Service that the labels end with, or nil.
func (n names) copyOf(labels []string) *corev1.Service {
	for there, home := range n.config.Namespaces {
		if last := len(labels) - 1; last > 0 && home == labels[last] {
			return n.services(there, labels[last-1])
		}
	}
	return nil
}

// joined returns the remote address of the named Service, if that leads to its pods on both sides.
func (n names) joined(name string) netip.Addr {
	labels := below(name, "svc", n.config.Domain)
	if len(labels) != 2 {
		return netip.Addr{}
	}
	for _, name := range []string{labels[0], remote.Twin(labels[0])} {
		if service := n.copyOf([]string{name, labels[1]}); service != nil && service.Labels[v1alpha1.LabelJoined] == "true" {
			return cluster.IPv4(service.Spec.ClusterIPs...)
		}
	}
	return netip.Addr{}
}

// unusable gives one of home's records the address that works here, and reports true if none does.
func (n names) unusable(record dns.RR) bool {
	if !n.atHome(record.Header().Name) {
		return true
	}
	a, ok := record.(*dns.A)
	if !ok {
		return record.Header().Rrtype == dns.TypeAAAA
	}
	ip, _ := netip.AddrFromSlice(a.A.To4())
	if joined := n.joined(a.Hdr.Name); joined.IsValid() {
		ip = joined
	} else if offloaded, found := n.config.Own.Real(ip); found {
		ip = offloaded
	} else if seen, found := n.config.Peer.Seen(ip); found {
		ip = seen
	} else if ip.IsPrivate() {
		return true // here it would be a stranger's
	}
	a.A = ip.AsSlice()
	return false
}

// withoutHome answers from the remote's DNS, for our own Services only.
func (n names) withoutHome(question dns.Question, client *part.Pod) *dns.Msg {
	labels := below(question.Name, "svc", n.config.Domain)
	if slices.Equal(labels, []string{"kubernetes", "default"}) && client != nil {
		if api := n.services(client.GetNamespace(), remote.APIService(client.GetNamespace())); api != nil {
			return only(question, cluster.IPv4(api.Spec.ClusterIPs...))
		}
	}
	service := n.copyOf(labels)
	if service == nil {
		return missing() // any other answer would end the client's search, on its way to an outside name
	}
	there, here := "."+service.Namespace+".svc."+n.remoteDomain+".", "."+labels[len(labels)-1]+".svc."+n.config.Domain+"."
	question.Name = strings.Join(labels[:len(labels)-1], ".") + there
	answer := n.askRemote(question)
	if answer == nil {
		return nil
	}
	rename := func(name *string) {
		if rest, found := strings.CutSuffix(*name, there); found {
			*name = rest + here
		}
	}
	for _, record := range slices.Concat(answer.Answer, answer.Extra) {
		rename(&record.Header().Name)
		switch record := record.(type) {
		case *dns.SRV:
			rename(&record.Target)
		case *dns.CNAME:
			rename(&record.Target)
		}
	}
	return answer
}

// reverse asks home for the names of its own addresses, and of offloaded pods'.
func (n names) reverse(question dns.Question, reversed string) *dns.Msg {
	octets := strings.Split(reversed, ".")
	slices.Reverse(octets)
	ip := cluster.IPv4(strings.Join(octets, "."))
	atHome, found := n.config.Peer.Real(ip)
	if !found {
		atHome, found = n.config.Own.Seen(ip)
	}
	if found && n.identify() != nil {
		asked := question
		asked.Name, _ = dns.ReverseAddr(atHome.String()) // an address's own text
		if answer := n.askHome(asked); answer != nil {
			for _, record := range answer.Answer {
				record.Header().Name = question.Name
			}
			return answer
		}
	}
	return n.askRemote(question)
}

func missing() *dns.Msg {
	return &dns.Msg{MsgHdr: dns.MsgHdr{Rcode: dns.RcodeNameError, Authoritative: true}}
}

// only answers for a name that has one address, and nothing else.
func only(question dns.Question, ip netip.Addr) *dns.Msg {
	answer := &dns.Msg{MsgHdr: dns.MsgHdr{Authoritative: true}}
	if question.Qtype == dns.TypeA && ip.IsValid() {
		answer.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: ttl}, A: ip.AsSlice()}}
	}
	return answer
}
