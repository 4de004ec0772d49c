package main

import (
	"github.com/spf13/pflag"

	"github.com/agentbridge/agentbridge/internal/app"
)

// registerServiceFlags adds the flags of every listening command.
func registerServiceFlags(flags *pflag.FlagSet, c *app.ServiceConfig) {
	registerListenFlags(flags, &c.Listen)
	registerAuthFlags(flags, &c.Listen)
	registerStoreFlags(flags, &c.Store)
	registerReplicaFlags(flags, &c.Replicas)
	flags.Var((*filePath)(&c.AuditLog), "audit-log", "append a JSON line for each tool call to this file")
}

func registerListenFlags(flags *pflag.FlagSet, c *app.ListenConfig) {
	o := &c.Options
	flags.Var((*listenAddress)(&o.Addr), "listen", "address to serve on: PORT on loopback, HOST:PORT or unix:PATH")
	flags.StringVar(&o.PublicURL, "public-url", "", "`URL` at which clients reach the root of this server, as through a proxy")
	flags.StringSliceVar(&o.AllowOrigins, "allow-origin", nil, "web `origin` whose pages may call (repeatable)")
	flags.Var((*filePath)(&o.TLSCert), "tls-cert", "serve HTTPS with the certificate chain in this PEM file, read again when it changes")
	flags.Var((*filePath)(&o.TLSKey), "tls-key", "PEM file with the key of --tls-cert")
	flags.Var((*byteSize)(&c.MaxMessage), "max-message", "largest message")
	flags.Var((*byteSize)(&c.MaxInFlight), "max-in-flight", "memory for the large requests, results and unread stdin held at one time")
	flags.Float64Var(&o.MaxRate, "max-rate", o.MaxRate, "most `requests` a second from one identity")
	flags.IntVar(&o.MaxConcurrent, "max-concurrent", o.MaxConcurrent, "most open `requests` and streams of one identity")
	flags.DurationVar(&o.ReadTimeout, "read-timeout", o.ReadTimeout, "time that a client has for its headers, and for each 64KiB of a body")
	flags.DurationVar(&o.DrainTimeout, "drain", o.DrainTimeout, "time that calls have to finish at shutdown")
}
