// Package dns is the name server of offloaded pods. It runs in the remote cluster, and gives home's answers with the
// addresses that work there.
package dns

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/cache"

	"peerlet.dev/peerlet/pkg/apis/v1alpha1"
	"peerlet.dev/peerlet/pkg/live"
	"peerlet.dev/peerlet/pkg/remote"
	"peerlet.dev/peerlet/pkg/tunnel/part"
	"peerlet.dev/peerlet/pkg/work"
)

// introduction is how long a new client's queries wait for its address to show in a pod's status. A container starts
// before its kubelet reports that, and a resolver gives up on a server after five seconds.
const introduction = 4500 * time.Millisecond

type server struct {
	*part.Part
	remote   upstream
	domain   string // the remote's
	services *live.Cache[*corev1.Service]
	members  live.Value[*map[netip.Addr]*part.Pod]
	// strangers has the end of the introduction of each unknown client.
	strangers *cache.LRUExpireCache
	homeDown  atomic.Bool
}

// Run answers queries until ctx ends.
func Run(ctx context.Context, p *part.Part) error {
	address, domain, err := p.Resolver()
	if err != nil {
		return err
	}
	s := &server{Part: p, remote: upstream{netip.AddrPortFrom(address, 53), 2 * time.Second}, domain: domain, strangers: cache.NewLRUExpireCache(4096)}
	// The caches outlast ctx, as the listeners do.
	lifetime, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	loop := work.NewLoop(lifetime, "members")
	pods := p.WatchPods(lifetime, "", part.Ours(p.Origin), loop.Wake)
	p.Config.Follow(lifetime, loop.Wake)
	s.services = live.Watch[*corev1.Service](lifetime, p.CoreV1().Services(""), part.Ours(p.Origin))
	if !work.Retry(ctx, "caches", func(ctx context.Context) error { return live.Wait(ctx, pods, s.services) }) {
		return nil
	}
	update := func(context.Context) error {
		s.members.Set(new(p.Config.Get().Members(pods.All())))
		return nil
	}
	_ = update(ctx) // it cannot fail
	go loop.Run(lifetime, update)

	failed := make(chan error, 2)
	for _, network := range []string{"udp", "tcp"} {
		listener := &dns.Server{Addr: fmt.Sprintf(":%d", v1alpha1.TunnelDNSPort), Net: network, Handler: dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) { s.serve(lifetime, w, query) })}
		go func() { failed <- listener.ListenAndServe() }()
	}
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		time.Sleep(2 * time.Second) // until the Service has stopped sending queries here
		return nil
	}
}

func (s *server) serve(ctx context.Context, w dns.ResponseWriter, query *dns.Msg) {
	if len(query.Question) != 1 {
		return // a header may promise a question that is not there
	}
	from, _ := netip.ParseAddrPort(w.RemoteAddr().String()) // a socket's own text
	names := names{config: s.Config.Get(), services: s.services.Get, remoteDomain: s.domain, suffix: remote.Suffix(s.Origin), askRemote: s.remote.ask}
	names.identify = func() *part.Pod { return s.identify(ctx, from.Addr().Unmap()) }
	names.askHome = func(question dns.Question) *dns.Msg { return s.askHome(ctx, question) }
	answer, reply := names.answer(query.Question[0]), new(dns.Msg).SetReply(query)
	if reply.RecursionAvailable, reply.Rcode = true, dns.RcodeServerFailure; answer != nil {
		reply.Rcode, reply.Authoritative, reply.Answer, reply.Ns, reply.Extra = answer.Rcode, answer.Authoritative, answer.Answer, answer.Ns, answer.Extra
	}
	size := dns.MinMsgSize
	if extensions := query.IsEdns0(); extensions != nil {
		size = int(extensions.UDPSize())
		reply.SetEdns0(extensions.UDPSize(), false)
	}
	if _, stream := w.RemoteAddr().(*net.TCPAddr); stream {
		size = dns.MaxMsgSize
	}
	reply.Truncate(size)
	_ = w.WriteMsg(reply) // the client asks again
}

// identify returns the offloaded pod at an address, or nil.
func (s *server) identify(ctx context.Context, ip netip.Addr) *part.Pod {
	if pod := (*s.members.Get())[ip]; pod != nil {
		s.strangers.Remove(ip)
		return pod
	}
	until, met := s.strangers.Get(ip)
	if !met {
		until = time.Now().Add(introduction)
		s.strangers.Add(ip, until, 30*time.Second)
	}
	ctx, cancel := context.WithDeadline(ctx, until.(time.Time))
	defer cancel()
	s.members.Await(ctx, func(members *map[netip.Addr]*part.Pod) bool { return (*members)[ip] != nil })
	return (*s.members.Get())[ip]
}

// askHome returns nil if home does not answer, and then at once until it does again.
func (s *server) askHome(ctx context.Context, question dns.Question) *dns.Msg {
	ask := func(question dns.Question) *dns.Msg {
		if address := s.Config.Get().NameServer; address.IsValid() {
			return upstream{netip.AddrPortFrom(address, 53), time.Second}.ask(question)
		}
		return nil
	}
	if s.homeDown.Load() {
		return nil
	}
	answer := ask(question)
	if answer == nil && !s.homeDown.Swap(true) {
		go func() {
			defer s.homeDown.Store(false)
			for ask(dns.Question{Name: dns.Fqdn(s.Config.Get().Domain), Qtype: dns.TypeSOA, Qclass: dns.ClassINET}) == nil && work.Sleep(ctx, 200*time.Millisecond) {
			}
		}()
	}
	return answer
}
