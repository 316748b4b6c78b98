package probe

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"time"
)

// link is a connection to another probe.
type link struct {
	net.Conn
	reader *bufio.Reader
	peer   Result
}

func dial(ctx context.Context, call Call) (*link, error) {
	network := "tcp"
	if call.Kind == UDP {
		network = "udp"
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, call.Address)
	return &link{Conn: conn, reader: bufio.NewReaderSize(conn, bufferSize)}, err
}

func (l *link) use(ctx context.Context, call Call) (_ Result, err error) {
	deadline, _ := ctx.Deadline()
	_ = l.SetDeadline(deadline)
	switch call.Kind {
	case Stream:
		l.peer.Value, err = l.stream(call.Duration)
	case Ping:
		l.peer.Value, err = l.ping(call.Duration)
	default:
		err = l.exchange(max(call.Bytes, 1))
	}
	return l.peer, err
}

func (l *link) greeted() (err error) {
	if l.peer.Source == "" {
		_, err = fmt.Fscanln(l.reader, &l.peer.Answer, &l.peer.Source)
	}
	return err
}

// exchange reads while it writes, since an echo of more than the buffers hold would otherwise stall.
func (l *link) exchange(size int) error {
	sent, returned := make([]byte, size), make([]byte, size)
	rand.Read(sent)
	go func() { _, _ = l.Write(sent) }()
	if err := l.greeted(); err != nil {
		return err
	}
	if n, err := io.ReadFull(l.reader, returned); err != nil {
		return fmt.Errorf("after %d of %d bytes: %w", n, size, err)
	}
	if !bytes.Equal(sent, returned) {
		return errors.New("the echo differs from what was sent")
	}
	return nil
}

// stream stops the clock when the sink closes, which it does once it has read everything.
func (l *link) stream(length time.Duration) (float64, error) {
	if err := l.greeted(); err != nil {
		return 0, err
	}
	buffer, start, sent := make([]byte, bufferSize), time.Now(), 0
	for ; time.Since(start) < length; sent += len(buffer) {
		if _, err := l.Write(buffer); err != nil {
			return 0, err
		}
	}
	err := l.Conn.(*net.TCPConn).CloseWrite()
	if err == nil {
		_, err = io.ReadAll(l.reader)
	}
	return 8 * float64(sent) / time.Since(start).Seconds(), err
}

func (l *link) ping(length time.Duration) (float64, error) {
	var trips []float64
	err := l.greeted()
	for start := time.Now(); err == nil && (trips == nil || time.Since(start) < length); {
		sent := time.Now()
		if _, err = l.Write([]byte{0}); err == nil {
			_, err = l.reader.ReadByte()
		}
		trips = append(trips, time.Since(sent).Seconds())
	}
	if err != nil {
		return 0, err
	}
	return Median(trips), nil
}

// Median returns the middle one of some values, or the mean of the middle two.
func Median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}
