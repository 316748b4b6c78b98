package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"
)

// Kind is what a call does.
type Kind string

const (
	// TCP and UDP send Bytes random bytes to an echo port, and compare what returns.
	TCP Kind = "tcp"
	UDP Kind = "udp"
	// Held is TCP on a connection that stays open from one call to the next. It is never opened again.
	Held Kind = "held"
	// Stream writes to a sink port for Duration, and gives the bits a second.
	Stream Kind = "stream"
	// Ping exchanges single bytes with an echo port for Duration, and gives the median round trip in seconds.
	Ping Kind = "ping"
	// A, SRV and PTR look up records.
	A   Kind = "a"
	SRV Kind = "srv"
	PTR Kind = "ptr"
	// WhoAmI asks an API server for the pod's user name.
	WhoAmI Kind = "whoami"
	// Heard gives the number of connections and datagrams that have arrived.
	Heard Kind = "heard"
)

// NotFound is the error of a name that does not exist, as opposed to one that got no answer.
const NotFound = "no such name"

// Call is a request to a probe.
type Call struct {
	Kind    Kind
	Address string
	Bytes   int
	// Name tells held connections apart.
	Name string
	// Resolver is a name server's HOST:PORT, to use in place of the pod's.
	Resolver string
	// Timeout is 5 s unless set.
	Duration, Timeout time.Duration
}

// Result is the outcome of a call.
type Result struct {
	// Answer is the name of the pod that answered, the user's name, or the records in order.
	Answer string
	// Source is the caller's HOST:PORT as that pod saw it.
	Source string
	Value  float64
	Error  string
}

// Do makes a call.
func (p *Probe) Do(call Call) Result {
	ctx, cancel := context.WithTimeout(context.Background(), call.Duration+cmp.Or(call.Timeout, 5*time.Second))
	defer cancel()
	result, err := p.do(ctx, call)
	if lookup, ok := errors.AsType[*net.DNSError](err); ok && lookup.IsNotFound {
		return Result{Error: NotFound}
	} else if err != nil {
		return Result{Error: err.Error()}
	}
	return result
}

func (p *Probe) do(ctx context.Context, call Call) (result Result, err error) {
	switch call.Kind {
	case Heard:
		result.Value = float64(p.heard.Load())
	case WhoAmI:
		result.Answer, err = whoami(ctx, call.Address)
	case A, SRV, PTR:
		result.Answer, err = lookup(ctx, call)
	case Held:
		return p.hold(ctx, call)
	case TCP, UDP, Stream, Ping:
		l, err := dial(ctx, call)
		if err != nil {
			return result, err
		}
		defer l.Close()
		return l.use(ctx, call)
	default:
		err = fmt.Errorf("no call is of kind %q", call.Kind)
	}
	return result, err
}

func (p *Probe) hold(ctx context.Context, call Call) (Result, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.held[call.Name] == nil {
		l, err := dial(ctx, call)
		if err != nil {
			return Result{}, err
		}
		if p.held == nil {
			p.held = map[string]*link{}
		}
		p.held[call.Name] = l
	}
	return p.held[call.Name].use(ctx, call)
}

func lookup(ctx context.Context, call Call) (string, error) {
	resolver := &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, cmp.Or(call.Resolver, address))
	}}
	var records []string
	var err error
	switch call.Kind {
	case PTR:
		records, err = resolver.LookupAddr(ctx, call.Address)
	case SRV:
		var services []*net.SRV
		_, services, err = resolver.LookupSRV(ctx, "", "", call.Address)
		for _, service := range services {
			records = append(records, fmt.Sprint(service.Target, ":", service.Port))
		}
	default:
		records, err = resolver.LookupHost(ctx, call.Address)
	}
	slices.Sort(records)
	return strings.Join(records, " "), err
}
