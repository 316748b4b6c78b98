package chaos

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/test/kit"
)

// beyondLease is long enough for the other replica to take over.
const beyondLease = 13 * time.Second

// fault is one kind of fault. Its inject returns when it is over.
type fault struct {
	name   string
	weight int
	inject func(context.Context, blow)
}

// blow is one use of a fault.
type blow struct {
	fault
	random *rand.Rand
	length time.Duration
	// hit is the leader, or now and then the standby or both.
	hit []*replica
}

func faults() []fault {
	all := []fault{
		{"kill -9", 8, signal(syscall.SIGKILL, nil, 0)},
		{"SIGTERM", 6, signal(syscall.SIGTERM, nil, 0)},
		{"SIGSTOP", 5, signal(syscall.SIGSTOP, syscall.SIGCONT, 0)},
		{"SIGSTOP beyond the lease", 2, signal(syscall.SIGSTOP, syscall.SIGCONT, beyondLease)},
		{"remote eviction", 6, takeAway(func(ctx context.Context, pod *corev1.Pod) error {
			return remote.CoreV1().Pods(pod.Namespace).EvictV1(ctx, &policyv1.Eviction{
				ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}, DeleteOptions: new(idOf(pod).deletion(30)),
			})
		})},
		{"remote deletion", 4, takeAway(func(ctx context.Context, pod *corev1.Pod) error {
			return remote.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, idOf(pod).deletion(30))
		})},
		{"remote deletion by force", 4, takeAway(func(ctx context.Context, pod *corev1.Pod) error {
			observed.forced(pod)
			return remote.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, idOf(pod).deletion(0))
		})},
	}
	for _, s := range []*side{home, remote} {
		all = append(all,
			fault{s.name + " cut", 4, partition(s, (*kit.Proxy).Cut)},
			fault{s.name + " black hole", 2, partition(s, (*kit.Proxy).BlackHole)},
			fault{s.name + " API restart", 1, restart(s)},
			fault{s.name + " 429", 4, refuse(s, http.StatusTooManyRequests, false)},
			fault{s.name + " 500", 4, refuse(s, http.StatusInternalServerError, false)},
			fault{s.name + " 429 after landing", 2, refuse(s, http.StatusTooManyRequests, true)},
			fault{s.name + " 500 after landing", 5, refuse(s, http.StatusInternalServerError, true)})
	}
	return all
}

// plan has each kind of fault once, if there is room, and the rest by weight.
func plan(random *rand.Rand, count int) (blows []blow) {
	chosen, deck := faults(), []fault(nil)
	for _, f := range chosen {
		deck = append(deck, slices.Repeat([]fault{f}, f.weight)...)
	}
	for len(chosen) < count {
		chosen = append(chosen, deck[random.IntN(len(deck))])
	}
	for _, i := range random.Perm(len(chosen))[:count] {
		blows = append(blows, blow{fault: chosen[i], random: rand.New(rand.NewPCG(random.Uint64(), 0)), length: between(random, 300*time.Millisecond, 4*time.Second)})
	}
	return blows
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return least + time.Duration(random.Int64N(int64(most-least)))
}

func (b blow) strike(ctx context.Context, pair []*replica) {
	pair = leaderFirst(ctx, pair)
	b.hit = [][]*replica{pair[:1], pair[:1], pair[:1], pair[:1], pair[1:], pair}[b.random.IntN(6)]
	b.inject(ctx, b)
}

func signal(signal, undo os.Signal, extra time.Duration) func(context.Context, blow) {
	return func(ctx context.Context, b blow) {
		var held sync.WaitGroup
		for _, r := range b.hit {
			held.Go(func() {
				defer r.hold(signal, undo)()
				pause(ctx, b.length+extra)
			})
		}
		held.Wait()
	}
}

func partition(s *side, sever func(*kit.Proxy)) func(context.Context, blow) {
	return func(ctx context.Context, b blow) {
		s.partitioned.Lock()
		defer s.partitioned.Unlock()
		for _, r := range b.hit {
			sever(r.proxies[s])
			defer r.proxies[s].Heal()
		}
		if b.random.IntN(8) == 0 {
			b.length += beyondLease
		}
		pause(ctx, b.length)
	}
}

func restart(s *side) func(context.Context, blow) {
	return func(ctx context.Context, _ blow) {
		s.restarting.Lock()
		defer s.restarting.Unlock()
		if s.restartAPI(ctx); s == remote {
			observed.remoteForgot()
		}
	}
}

// refuse answers a share of the requests with the code. If landed, it does so for writes that the server has taken.
func refuse(s *side, code int, landed bool) func(context.Context, blow) {
	return func(ctx context.Context, b blow) {
		s.lying.Lock()
		defer s.lying.Unlock()
		share := []float64{0.3, 0.6, 1}[b.random.IntN(3)]
		for _, r := range b.hit {
			r.intercept(s, func(w http.ResponseWriter, request *http.Request, next http.Handler) {
				if rand.Float64() >= share || landed && request.Method == http.MethodGet {
					next.ServeHTTP(w, request)
					return
				}
				if landed {
					next.ServeHTTP(httptest.NewRecorder(), request)
				}
				kit.Refuse(w, code)
			})
			defer r.intercept(s, nil)
		}
		pause(ctx, b.length)
	}
}

// takeAway removes a few remote pods, in whatever phase, as a lender might.
func takeAway(remove func(context.Context, *corev1.Pod) error) func(context.Context, blow) {
	return func(ctx context.Context, b blow) {
		for range 1 + b.random.IntN(3) {
			Eventually(ctx, func() error {
				pods := podsIn(remote, churned)
				if b.random.IntN(4) > 0 {
					pods = slices.DeleteFunc(pods, ended)
				}
				if len(pods) == 0 {
					return fmt.Errorf("there is no pod for a %s", b.name)
				}
				pod := pods[b.random.IntN(len(pods))]
				GinkgoWriter.Printf("%s %s of %s\n", time.Now().Format(time.RFC3339Nano), b.name, pod.Name)
				observed.disturbing(pod)
				return remove(ctx, pod)
			}).WithTimeout(patience).Should(Succeed())
		}
	}
}
