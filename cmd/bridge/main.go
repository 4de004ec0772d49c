// Command bridge joins MCP servers, MCP clients and A2A agents, whatever their
// transports and revisions. Run "bridge --help" for its commands.
//
// This package only maps flags onto the typed configs of internal/app and
// internal/gateway. A flag's default is the value that its field has when the flag
// is registered.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/agentbridge/agentbridge/internal/app"
	"github.com/agentbridge/agentbridge/internal/rawio"
)

func main() {
	actAsInit()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	if err := newRootCommand().ExecuteContext(ctx); err != nil {
		fmt.Fprintln(os.Stderr, "bridge:", err)
		if errors.As(err, new(*app.UsageError)) {
			os.Exit(2)
		}
		os.Exit(1)
	}
}

// runApp serves config until ctx ends.
func runApp(ctx context.Context, config app.Config) error {
	config.Output = os.Stdout
	surviveBrokenPipes()
	service, err := app.Start(drainOnHangup(ctx), config)
	if err != nil {
		return err
	}
	return service.Wait()
}

// runStdio serves config on stdin and stdout until either stdin or ctx ends.
func runStdio(ctx context.Context, config app.StdioConfig) error {
	return app.ServeStdio(drainOnHangup(ctx), config, rawio.Reopen(os.Stdin, os.O_RDONLY), rawio.Reopen(os.Stdout, os.O_WRONLY))
}

// drainOnHangup returns a context that also ends at SIGHUP, unless nohup has that
// ignored. Further SIGHUPs do nothing, as a closing terminal can send two.
func drainOnHangup(ctx context.Context) context.Context {
	if signal.Ignored(syscall.SIGHUP) {
		return ctx
	}
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		<-hangups
		surviveBrokenPipes() // the reader of stderr may have been hung up too
		cancel()
	}()
	return ctx
}

// surviveBrokenPipes keeps a write to a closed stdout or stderr from ending the
// process. Unlike with signal.Ignore, children do not inherit this.
func surviveBrokenPipes() { signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE) }
