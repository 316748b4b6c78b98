package gateway

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.zx2c4.com/wireguard/conn"
)

// relay carries packets over the newest TCP connection that a port-forward has made, each after its length in two bytes.
type relay struct {
	listener net.Listener
	accepted chan *stream
	current  atomic.Pointer[stream]
	// reading is only the receiver's.
	reading *stream
}

type stream struct {
	net.Conn
	reader *bufio.Reader
	// answered is whether the other gateway has answered a ping on it.
	answered atomic.Bool

	mu     sync.Mutex // orders writes, and guards frames
	frames []byte
}

// relayed is the source of what arrives through the relay.
type relayed struct{ conn.StdNetEndpoint }

func newRelay(listener net.Listener) *relay {
	r := &relay{listener: listener, accepted: make(chan *stream, 1)}
	replace := func(next *stream) {
		if old := r.current.Swap(next); old != nil {
			old.Close()
		}
	}
	go func() {
		defer close(r.accepted)
		defer replace(nil)
		for {
			c, err := listener.Accept()
			if err != nil {
				return
			}
			s := &stream{Conn: c, reader: bufio.NewReaderSize(c, 256<<10)}
			replace(s)
			r.accepted <- s
		}
	}()
	return r
}

func (r *relay) drop(s *stream) {
	r.current.CompareAndSwap(s, nil)
	s.Close()
}

// receive is a conn.ReceiveFunc. It waits for one packet, and takes those that have come with it.
func (r *relay) receive(packets [][]byte, sizes []int, from []conn.Endpoint) (n int, _ error) {
	source := new(relayed)
	for n == 0 || n < len(packets) && r.reading != nil && r.reading.hasPacket() {
		if r.reading == nil {
			if r.reading = <-r.accepted; r.reading == nil {
				return 0, net.ErrClosed
			}
		}
		size, err := r.reading.read(packets[n])
		if err != nil {
			r.drop(r.reading)
			r.reading = nil
			continue
		}
		sizes[n], from[n] = size, source
		n++
	}
	return n, nil
}

func (s *stream) hasPacket() bool {
	buffered, _ := s.reader.Peek(s.reader.Buffered()) // that much is there
	return len(buffered) >= 2 && len(buffered) >= 2+int(binary.BigEndian.Uint16(buffered))
}

func (s *stream) read(packet []byte) (int, error) {
	if _, err := io.ReadFull(s.reader, packet[:2]); err != nil {
		return 0, err
	}
	size := int(binary.BigEndian.Uint16(packet))
	if size > len(packet) {
		return 0, io.ErrShortBuffer
	}
	return io.ReadFull(s.reader, packet[:size])
}

// send loses the packets if there is no connection, as a network would.
func (r *relay) send(packets ...[]byte) {
	s := r.current.Load()
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.frames = s.frames[:0]
	for _, packet := range packets {
		s.frames = append(binary.BigEndian.AppendUint16(s.frames, uint16(len(packet))), packet...)
	}
	_ = s.SetWriteDeadline(time.Now().Add(5 * time.Second)) // fails only if the write will
	if _, err := s.Write(s.frames); err != nil {
		r.drop(s)
	}
}
