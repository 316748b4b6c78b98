package work

import "github.com/prometheus/client_golang/prometheus"

// lanes is the order of a queue: each lane is first in, first out, and the lanes take turns.
type lanes[K, L comparable] struct {
	of    func(K) L
	keys  map[L][]K
	turns []L // the lanes that have keys
	count int
	depth prometheus.Gauge // shared by the queues of one name
}

func (l *lanes[K, L]) Touch(K)  {}
func (l *lanes[K, L]) Len() int { return l.count }

func (l *lanes[K, L]) Push(key K) {
	lane := l.of(key)
	if l.keys[lane] == nil {
		l.turns = append(l.turns, lane)
	}
	l.keys[lane] = append(l.keys[lane], key)
	l.count++
	l.depth.Inc()
}

func (l *lanes[K, L]) Pop() K {
	lane := l.turns[0]
	keys := l.keys[lane]
	if l.turns, l.keys[lane] = l.turns[1:], keys[1:]; len(keys) > 1 {
		l.turns = append(l.turns, lane)
	} else {
		delete(l.keys, lane)
	}
	l.count--
	l.depth.Dec()
	return keys[0]
}
