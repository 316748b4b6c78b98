// Command probe serves with `probe serve [PORT...]`, or makes one call and prints its answer with `probe KIND ADDRESS`.
package main

import (
	"fmt"
	"log"
	"os"
	"time"

	"peerlet.dev/peerlet/test/probe"
)

func main() {
	var p probe.Probe
	switch args := os.Args[1:]; {
	case len(args) > 0 && args[0] == "serve":
		log.Fatal(p.Serve(args[1:]...))
	case len(args) == 2:
		result := p.Do(probe.Call{Kind: probe.Kind(args[0]), Address: args[1], Timeout: 20 * time.Second})
		if result.Error != "" {
			log.Fatal(result.Error)
		}
		fmt.Println(result.Answer)
	default:
		log.Fatal("usage: probe serve [PORT...] | probe KIND ADDRESS")
	}
}
