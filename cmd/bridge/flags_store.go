package main

import (
	"github.com/spf13/pflag"

	"github.com/agentbridge/agentbridge/internal/app"
)

func registerStoreFlags(flags *pflag.FlagSet, c *app.StoreConfig) {
	flags.Var((*directoryPath)(&c.Dir), "data-dir", "directory of the event store (default: one of its own in the user's state directory)")
	flags.DurationVar(&c.Retention, "retention", c.Retention, "how long finished streams and tasks are kept")
	flags.Var((*byteSize)(&c.MaxSize), "store-size", "size of the event store, at which old results are evicted")
	flags.StringVar(&c.Fsync, "fsync", c.Fsync, "`interval` at which events are forced to the disk, or \"always\"")
}

func registerReplicaFlags(flags *pflag.FlagSet, c *app.ReplicaConfig) {
	flags.StringVar(&c.URL, "store", "", "share sessions and tasks with other replicas in Redis or Valkey at this `URL`, in place of --data-dir")
	flags.StringVar(&c.Prefix, "store-prefix", c.Prefix, "`text` that starts every Redis key, to keep deployments apart")
	flags.DurationVar(&c.Lease, "store-lease", c.Lease, "how long a replica may be silent before others take its sessions over")
}
