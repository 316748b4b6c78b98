// Package agent runs on each node, and routes the other cluster's ranges to the gateway of its own.
package agent
