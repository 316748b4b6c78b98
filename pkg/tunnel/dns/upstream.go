package dns

import (
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"
)

// upstream is another name server.
type upstream struct {
	address netip.AddrPort
	timeout time.Duration
}

// ask returns nil if two tries get no answer.
func (u upstream) ask(question dns.Question) *dns.Msg {
	const unfragmented = 1232
	query := (&dns.Msg{MsgHdr: dns.MsgHdr{Id: dns.Id(), RecursionDesired: true}, Question: []dns.Question{question}}).SetEdns0(unfragmented, false)
	for range 2 {
		answer, _, err := (&dns.Client{Timeout: u.timeout}).Exchange(query, u.address.String())
		if err == nil && answer.Truncated {
			answer, _, err = (&dns.Client{Net: "tcp", Timeout: u.timeout}).Exchange(query, u.address.String())
		}
		if err == nil {
			answer.Extra = slices.DeleteFunc(answer.Extra, func(record dns.RR) bool { return record.Header().Rrtype == dns.TypeOPT })
			return answer
		}
	}
	return nil
}
