package gateway

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"
)

// watchInterval is how often the files are polled. Polling works where file
// notifications do not: in bind mounts, and where a symbolic link is swapped.
const watchInterval = 500 * time.Millisecond

// reloader keeps a gateway in sync with its config file.
type reloader struct {
	gateway      *gateway
	current      *Config
	watchedFiles []string
}

func newReloader(g *gateway, config *Config) *reloader {
	return &reloader{g, config, config.watchedFiles}
}

// watchFiles reloads on each signal, and when a file has changed and then stayed the
// same for one watchInterval, so that a file is not read while it is being written.
func (r *reloader) watchFiles(ctx context.Context, signals <-chan os.Signal) {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var lastSeen, lastLoaded string // the first poll reloads, in case a file changed during the start
	for {
		select {
		case <-ctx.Done():
			return
		case <-signals:
			r.reloadConfig(true)
		case <-ticker.C:
			if versions := statFiles(r.watchedFiles); versions != lastSeen {
				lastSeen = versions
			} else if versions != lastLoaded {
				lastLoaded = versions
				r.reloadConfig(false)
			}
		}
	}
}

// statFiles returns a string that differs once one of the files has changed. It
// skips pipes, which can be read only once.
func statFiles(paths []string) (versions string) {
	for _, path := range paths {
		if info, err := os.Stat(path); err != nil {
			versions += "missing\n"
		} else if info.Mode().IsRegular() || info.IsDir() {
			versions += fmt.Sprintln(info.Size(), info.ModTime().UnixNano(), info.Mode())
		}
	}
	return versions
}

// reloadConfig applies the file if it has changed, or in any case with force.
func (r *reloader) reloadConfig(force bool) {
	next, err := Load(r.current.source)
	if err == nil {
		r.watchedFiles = next.watchedFiles // includes files that do not exist yet
		err = r.current.checkReplacement(next)
	}
	if err != nil {
		slog.Error("the new config is rejected; the old one keeps running", "error", err)
		return
	}
	unchanged := slices.EqualFunc(r.current.entries, next.entries, (*entryConfig).isEquivalent)
	next.logNotices(r.current.notices)
	r.current = next
	if unchanged && !force {
		return
	}
	if err := r.gateway.applyConfig(next); err != nil {
		slog.Error("an entry could not be started", "error", err)
	}
	for _, e := range r.gateway.listEntries() {
		e.monitor.retryIfBroken()
	}
	slog.Info("reloaded", "entries", len(next.entries))
}

// checkReplacement returns why next cannot replace c, or nil.
func (c *Config) checkReplacement(next *Config) error {
	// A file is never applied in part: a new entry would be served without its new scope.
	for name, value := range next.RestartOnly {
		if value != c.RestartOnly[name] {
			return fmt.Errorf("it changes %q, which takes a restart", name)
		}
	}
	for _, e := range next.entries {
		if e.Err != nil && slices.ContainsFunc(c.entries, func(old *entryConfig) bool { return old.Name == e.Name && old.Err == nil }) {
			return e.Err
		}
	}
	return nil
}
