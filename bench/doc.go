// Package bench holds the benchmarks of the hot path. Below it, load is the
// generator behind "bridge loadtest", compare runs the bridge beside its peers,
// and baselines are the same jobs written plainly on the official SDKs.
package bench
