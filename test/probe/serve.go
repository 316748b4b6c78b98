// Package probe is the program that test pods run. It answers with its name and its caller's address, and makes calls on request.
package probe

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
)

const (
	// EchoPort greets a connection or datagram with a line "NAME SOURCE", and then returns what it is sent.
	EchoPort = "8080"
	// SinkPort greets, and discards what it is sent.
	SinkPort = "8081"
	// ControlPort reads a list of Calls in JSON, makes them all at once, and writes their Results.
	ControlPort = "8082"

	bufferSize = 128 << 10
)

// Probe is the state of one pod's program.
type Probe struct {
	heard atomic.Int64

	mu   sync.Mutex
	held map[string]*link
}

// Serve returns only with an error. The extra ports are as EchoPort.
func (p *Probe) Serve(extraPorts ...string) error {
	failed := make(chan error)
	for _, port := range append(extraPorts, EchoPort) {
		go func() { failed <- p.echoDatagrams(port) }()
		go func() { failed <- accept(port, p.echo) }()
	}
	go func() { failed <- accept(SinkPort, p.sink) }()
	go func() { failed <- accept(ControlPort, p.control) }()
	return <-failed
}

func accept(port string, handle func(net.Conn)) error {
	listener, err := net.Listen("tcp4", ":"+port)
	for err == nil {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			go func() {
				defer conn.Close()
				handle(conn)
			}()
		}
	}
	return err
}

func (p *Probe) greeting(source net.Addr) []byte {
	p.heard.Add(1)
	return fmt.Appendln(nil, os.Getenv("POD_NAME"), source)
}

func (p *Probe) echoDatagrams(port string) error {
	conn, err := net.ListenPacket("udp4", ":"+port)
	if err != nil {
		return err
	}
	buffer := make([]byte, bufferSize)
	for {
		n, source, err := conn.ReadFrom(buffer)
		if err != nil {
			return err
		}
		_, _ = conn.WriteTo(append(p.greeting(source), buffer[:n]...), source)
	}
}

func (p *Probe) echo(conn net.Conn) {
	_, _ = conn.Write(p.greeting(conn.RemoteAddr()))
	_, _ = io.Copy(conn, conn)
}

func (p *Probe) sink(conn net.Conn) {
	_, err := conn.Write(p.greeting(conn.RemoteAddr()))
	for buffer := make([]byte, bufferSize); err == nil; {
		_, err = conn.Read(buffer)
	}
}

func (p *Probe) control(conn net.Conn) {
	var calls []Call
	line, _ := bufio.NewReader(conn).ReadBytes('\n')
	if err := json.Unmarshal(line, &calls); err != nil {
		fmt.Fprintln(conn, err)
		return
	}
	results := make([]Result, len(calls))
	var group sync.WaitGroup
	for i, call := range calls {
		group.Go(func() { results[i] = p.Do(call) })
	}
	group.Wait()
	_ = json.NewEncoder(conn).Encode(results)
}
