package main

import (
	"fmt"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"peerlet.dev/peerlet/test/probe"
)

// The figures of one turn.
const (
	burst = iota
	single
	removal
	cpu
	writes
	memory
	homeLoad
	remoteLoad
	figures
)

// againstFloor has the floor and the program take turns with small pods. A ratio is the median of the rounds' ratios.
func (l *lab) againstFloor(pods, rounds int, tokens bool) {
	l.standIns()
	l.turn("warm-up", floorNode, 200, tokens) // or the first turn would pay for the API servers' start
	var ours, floors, ratios [figures][]float64
	for round := range rounds {
		turns := map[string][figures]float64{}
		for i := range 2 {
			node := []string{floorNode, virtualNode}[(round+i)%2]
			turns[node] = l.turn(fmt.Sprint(node, "-", round), node, pods, tokens)
		}
		for f := range figures {
			our, floor := turns[virtualNode][f], turns[floorNode][f]
			ours[f], floors[f], ratios[f] = append(ours[f], our), append(floors[f], floor), append(ratios[f], our/floor)
		}
	}
	compare := func(measure string, f int, unit string, t target) {
		l.report(measure, probe.Median(ratios[f]), "x floor", t, fmt.Sprintf("%.1f %s, floor %.1f; rounds %.2f", probe.Median(ours[f]), unit, probe.Median(floors[f]), ratios[f]))
	}
	compare("all Ready", burst, "s", atMost(1.2))
	compare("one pod, median", single, "ms", atMost(1.2))
	compare("all deleted", removal, "s", atMost(1.2))
	compare("CPU for each pod", cpu, "ms", atMost(2))
	compare("allocated by the home API server for each pod", homeLoad, "KiB", target{})
	compare("allocated by the remote API server for each pod", remoteLoad, "KiB", target{})
	mostWrites, mostMemory := atMost(6.2), atMost(120)
	if tokens {
		mostWrites = atMost(8.2)
	}
	l.report("writes for each pod", probe.Median(ours[writes]), "", mostWrites, fmt.Sprintf("floor %.2f", probe.Median(floors[writes])))
	l.report("memory at its peak", probe.Median(ours[memory]), "MiB", mostMemory, fmt.Sprintf("floor %.0f", probe.Median(floors[memory])))
}

func (l *lab) turn(id, node string, pods int, tokens bool) (result [figures]float64) {
	var p *process
	if node == virtualNode {
		p = l.serve()
	} else {
		p = start(command(os.Args[0], "floor"))
		defer func() {
			check(l.home.CoreV1().Nodes().Delete(ctx, node, metav1.DeleteOptions{}))
			until("the floor's node to go", func() bool { return l.nodes.Get("", node) == nil })
		}()
		until("the floor's node", func() bool { return usable(l.nodes.Get("", node)) })
	}
	defer p.stop()
	b := l.batch(id, node)
	b.tokens = tokens
	var singles []float64
	for range 41 {
		singles = append(singles, b.add(1)*1000)
		time.Sleep(20 * time.Millisecond) // each pod should find the clusters at rest
	}
	result[single] = probe.Median(singles)

	before, used := l.settled(), p.cpu()
	here, there := allocated(l.home), allocated(l.remote)
	go p.profile(l.name+".cpu", fmt.Sprint("profile?seconds=", pods/150))
	result[burst] = b.add(pods)
	result[homeLoad], result[remoteLoad] = (allocated(l.home)-here)/float64(pods), (allocated(l.remote)-there)/float64(pods)
	result[writes] = l.settled().since(before).writes("") / float64(pods)
	result[cpu], result[memory] = (p.cpu()-used)*1000/float64(pods), p.peak()
	p.profile(l.name+".heap", "heap?gc=1")
	before = l.traffic()
	result[removal] = b.remove(l.delete)
	l.settled().since(before)
	return result
}
