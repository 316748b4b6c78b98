package link

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/mdlayher/netlink"
)

// Chain is an nftables chain. One without a hook is entered through a Map.
type Chain struct {
	Type     nftables.ChainType
	Hook     *nftables.ChainHook
	Priority *nftables.ChainPriority
	Rules    []Rule
}

// Map is an nftables map. Keys and values are raw bytes, or chains' names if the values are verdicts.
type Map struct {
	Key, Value nftables.SetDatatype
	Elements   map[string]string
}

// Table keeps one nftables table.
type Table struct {
	Name string

	chains map[string]Chain
	maps   map[string]Map
}

func (t *Table) connect() (*nftables.Conn, *nftables.Table) {
	// A change is one message, however many Services a cluster has.
	const room = 256 << 20
	c, _ := nftables.New(nftables.WithSockOptions(func(c *netlink.Conn) error { // it connects only when used
		return errors.Join(c.SetReadBuffer(room), c.SetWriteBuffer(room))
	}))
	return c, &nftables.Table{Name: t.Name, Family: nftables.TableFamilyINet}
}

// Remove deletes the table, if it is there.
func (t *Table) Remove() error {
	c, table := t.connect()
	c.DelTable(c.AddTable(table))
	t.chains, t.maps = nil, nil
	return c.Flush()
}

// Check makes the next Apply write everything if someone has flushed the table.
func (t *Table) Check() {
	c, table := t.connect()
	for name, chain := range t.chains {
		if rules, err := c.GetRules(table, &nftables.Chain{Name: name}); err != nil || len(rules) != len(chain.Rules) {
			t.chains, t.maps = nil, nil
		}
	}
}

// Apply writes, in one transaction, what differs from the last call.
func (t *Table) Apply(chains map[string]Chain, maps map[string]Map) (err error) {
	c, table := t.connect()
	if t.chains == nil {
		c.DelTable(c.AddTable(table))
		c.AddTable(table)
	}
	for name, chain := range chains {
		if _, present := t.chains[name]; !present {
			c.AddChain(&nftables.Chain{Table: table, Name: name, Type: chain.Type, Hooknum: chain.Hook, Priority: chain.Priority})
		}
	}
	for name, m := range maps {
		set := &nftables.Set{Table: table, Name: name, IsMap: true, KeyType: m.Key, DataType: m.Value}
		if _, present := t.maps[name]; !present {
			err = cmp.Or(err, c.AddSet(set, nil))
		}
		const perMessage = 500
		for gone := range slices.Chunk(t.maps[name].without(m), perMessage) {
			for i := range gone {
				gone[i] = nftables.SetElement{Key: gone[i].Key}
			}
			err = cmp.Or(err, c.SetDeleteElements(set, gone))
		}
		for added := range slices.Chunk(m.without(t.maps[name]), perMessage) {
			err = cmp.Or(err, c.SetAddElements(set, added))
		}
	}
	for name, chain := range chains {
		if at := (&nftables.Chain{Table: table, Name: name}); !reflect.DeepEqual(chain.Rules, t.chains[name].Rules) {
			c.FlushChain(at)
			for _, rule := range chain.Rules {
				c.AddRule(&nftables.Rule{Table: table, Chain: at, Exprs: rule})
			}
		}
	}
	for name := range t.chains {
		if _, stays := chains[name]; !stays {
			c.DelChain(&nftables.Chain{Table: table, Name: name})
		}
	}
	if err = cmp.Or(err, c.Flush()); err != nil {
		return fmt.Errorf("writing the nftables table %s: %w", t.Name, err)
	}
	t.chains, t.maps = chains, maps
	return nil
}

// without returns the elements that the other map lacks, or has another value for.
func (m Map) without(other Map) (elements []nftables.SetElement) {
	for key, value := range m.Elements {
		switch {
		case other.Elements[key] == value:
		case m.Value == nftables.TypeVerdict:
			elements = append(elements, nftables.SetElement{Key: []byte(key), VerdictData: &expr.Verdict{Kind: expr.VerdictGoto, Chain: value}})
		default:
			elements = append(elements, nftables.SetElement{Key: []byte(key), Val: []byte(value)})
		}
	}
	return elements
}
