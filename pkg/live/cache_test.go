package live

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
)

var _ = Describe("a cache", func() {
	stamp := func(name string, version int) *Stamp { return &Stamp{"ns", name, strconv.Itoa(version)} }

	It("ends equal to the server, and tells subscribers a consistent story, however replies, events and lists interleave", func(ctx SpecContext) {
		type event struct {
			object  *Stamp
			deleted bool
		}
		random := rand.New(rand.NewPCG(uint64(GinkgoRandomSeed()), 0))
		for range 300 {
			cache, server, told := newCache[*Stamp](), map[string]*Stamp{}, map[string]*Stamp{}
			var events []event
			var replies []*Stamp
			cache.replace(nil, "1")
			cache.Subscribe(ctx, func(old, current *Stamp) {
				name := Either(old, current).name
				Expect(old).To(BeIdenticalTo(told[name]))
				Expect(old == nil || current == nil || Newer(current.version, old.version)).To(BeTrue(), "went backwards")
				if told[name] = current; current == nil {
					delete(told, name)
				}
			})
			deliver := func() {
				if next := events[0]; next.deleted {
					cache.apply(cache.remove, next.object)
				} else {
					cache.apply(cache.set, next.object)
				}
				events = events[1:]
			}
			for version, step := 1, 0; step < 60; step++ {
				switch name, roll := string(rune('a'+random.IntN(3))), random.IntN(20); {
				case roll < 6:
					version++
					server[name] = stamp(name, version)
					events, replies = append(events, event{server[name], false}), append(replies, server[name])
				case roll < 9 && server[name] != nil:
					version++
					delete(server, name)
					events = append(events, event{stamp(name, version), true})
				case roll < 13 && len(replies) > 0:
					cache.Put(replies[random.IntN(len(replies))])
				case roll == 19:
					events = nil
					cache.replace(slices.Collect(maps.Values(server)), strconv.Itoa(version))
				case len(events) > 0:
					deliver()
				}
			}
			for len(events) > 0 {
				deliver()
			}
			Expect(told).To(Equal(server))
			Expect(cache.All()).To(ConsistOf(slices.Collect(maps.Values(server))))
		}
	})

	It("keeps a reply that is newer than a list", func() {
		cache := newCache[*Stamp]()
		cache.replace(nil, "5")
		cache.Put(stamp("a", 9))
		cache.replace(nil, "7")
		Expect(cache.Get("ns", "a")).To(Equal(stamp("a", 9)))
	})

	It("takes replies before its first list, which then decides", func() {
		cache := newCache[*Stamp]()
		cache.Put(stamp("deleted", 5))
		cache.Put(stamp("late", 9))
		cache.replace(nil, "7")
		Expect(cache.All()).To(ConsistOf(stamp("late", 9)))
	})

	It("believes a list from a cluster that was restored from a backup", func() {
		cache := newCache[*Stamp]()
		cache.replace([]*Stamp{stamp("a", 90), stamp("b", 91)}, "91")
		cache.replace([]*Stamp{stamp("a", 3)}, "7")
		Expect(cache.All()).To(ConsistOf(stamp("a", 3)))
	})
})
