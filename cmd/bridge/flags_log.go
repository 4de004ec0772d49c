package main

import (
	"log/slog"
	"os"

	"github.com/spf13/pflag"

	"github.com/agentbridge/agentbridge/internal/app"
)

// logLevel is the least level of the default logger.
var logLevel slog.LevelVar

// registerLogFlags returns the value of --log-format.
func registerLogFlags(flags *pflag.FlagSet) (format *string) {
	flags.TextVar(&logLevel, "log-level", new(slog.LevelVar), "least `level` to log: debug, info, warn or error; debug has a line for each session and call")
	flags.Lookup("log-level").DefValue = "info"
	return flags.String("log-format", "text", "`format` of the log on stderr: text or json")
}

// setDefaultLogger sends the log to stderr in the given format.
func setDefaultLogger(format string) error {
	switch options := (&slog.HandlerOptions{Level: &logLevel}); format {
	case "text":
		slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, options)))
	case "json":
		slog.SetDefault(slog.New(slog.NewJSONHandler(os.Stderr, options)))
	default:
		return app.UsageErrorf("--log-format takes text or json, not %q", format)
	}
	return nil
}
