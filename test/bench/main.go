// Command bench measures the program from outside, and prints each figure beside its target. Run it with `make bench`.
//
// Each case gets clusters of its own, which is quicker than emptying the last case's. It reads /proc, so it needs Linux.
package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"runtime/debug"
	"strconv"
	"sync"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/onsi/gomega"

	"peerlet.dev/peerlet/test/kit"
)

type benchmark struct {
	name string
	// nodes is how many real nodes the remote cluster needs.
	nodes int
	run   func(*lab)
}

var cases = []benchmark{
	{"1000", 0, func(l *lab) { l.againstFloor(1000, rounds(3), false) }},
	{"5000", 0, func(l *lab) { l.againstFloor(5000, rounds(2), false) }},
	{"tokens", 0, func(l *lab) { l.againstFloor(1000, rounds(2), true) }},
	{"realistic", 0, (*lab).realistic},
	{"10000", 0, (*lab).large},
	{"crowd", 0, (*lab).crowd},
	{"peers", 0, (*lab).peers},
	{"distant", 0, (*lab).distant},
	{"streams", 1, (*lab).streams},
	{"changes", 0, (*lab).changes},
}

func rounds(usual int) int {
	return kit.Must(strconv.Atoi(cmp.Or(os.Getenv("ROUNDS"), strconv.Itoa(usual))))
}

var (
	// ctx ends at a signal or a failure, and with it every child.
	ctx      context.Context
	stop     context.CancelFunc
	children sync.WaitGroup
)

func main() {
	log.SetFlags(log.Ltime)
	ctx, stop = signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	gomega.RegisterFailHandler(func(message string, _ ...int) { fail("%s\n%s", message, debug.Stack()) })
	switch args := os.Args[1:]; {
	case len(args) == 1 && args[0] == "floor":
		floor()
	case len(args) == 2 && args[0] == "inside":
		find(args[1]).run(newLab(args[1]))
	default:
		runAll(args)
	}
	stop()
	children.Wait()
}

func fail(format string, args ...any) {
	if ctx.Err() == nil {
		log.Printf(format, args...)
	}
	stop()
	children.Wait()
	os.Exit(1)
}

func check(err error) { gomega.ExpectWithOffset(1, err).NotTo(gomega.HaveOccurred()) }

func find(name string) benchmark {
	var names []string
	for _, c := range cases {
		if names = append(names, c.name); c.name == name {
			return c
		}
	}
	fail("there is no case %q; choose from %v", name, names)
	return benchmark{}
}

func runAll(names []string) {
	var chosen []benchmark
	for _, name := range names {
		chosen = append(chosen, find(name))
	}
	if chosen == nil {
		chosen = cases
	}
	var failed []string
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nCASE\tMEASURE\tFIGURE\tTARGET\t\tNOTE")
	for _, c := range chosen {
		started, run := time.Now(), command("hack/with-clusters", os.Args[0], "inside", c.name)
		run.Env = append(os.Environ(), "PEERLET_HOME=", "PEERLET_REMOTE=", "PEERLET_CLUSTERS=lab", "HOME_NODES=0", fmt.Sprint("REMOTE_NODES=", c.nodes))
		run.Stdout = io.MultiWriter(table, os.Stderr)
		if run.Run() != nil {
			failed = append(failed, c.name)
		}
		fmt.Fprintf(table, "%s\tthe case took\t%.0f s\t\t\t\n", c.name, time.Since(started).Seconds())
	}
	if check(table.Flush()); failed != nil {
		fail("these cases did not finish: %v", failed)
	}
}

func command(name string, args ...string) *exec.Cmd {
	c := exec.CommandContext(ctx, name, args...)
	c.Stderr, c.Cancel = os.Stderr, func() error { return c.Process.Signal(syscall.SIGTERM) }
	return c
}

// target says whether a figure is good enough. The zero target takes any.
type target struct {
	relation string
	bound    float64
}

func atMost(bound float64) target  { return target{"<=", bound} }
func atLeast(bound float64) target { return target{">=", bound} }

// report adds a row to the table.
func (l *lab) report(measure string, figure float64, unit string, t target, note string) {
	var goal, verdict string
	if t.relation != "" {
		if goal, verdict = fmt.Sprint(t.relation, " ", t.bound), "ok"; t.relation == "<=" && figure > t.bound || t.relation == ">=" && figure < t.bound {
			verdict = "MISSED"
		}
	}
	fmt.Printf("%s\t%s\t%.2f %s\t%s\t%s\t%s\n", l.name, measure, figure, unit, goal, verdict, note)
}

// timed returns how many seconds the job takes.
func timed(job func()) float64 {
	started := time.Now()
	job()
	return time.Since(started).Seconds()
}

// until polls something cheap.
func until(what string, done func() bool) { poll(what, time.Millisecond, done) }

func poll(what string, period time.Duration, done func() bool) {
	for started := time.Now(); !done(); time.Sleep(max(period, min(time.Since(started)/200, 50*time.Millisecond))) {
		if ctx.Err() != nil || time.Since(started) > 3*time.Minute {
			fail("gave up waiting for %s", what)
		}
	}
}
