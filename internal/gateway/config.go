package gateway

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strings"

	"github.com/agentbridge/agentbridge/internal/app"
	"github.com/agentbridge/agentbridge/internal/config"
	"github.com/agentbridge/agentbridge/internal/httpserve"
)

// Source says where a [Config] is loaded from, at the start and at each reload.
type Source struct {
	Paths []string
	// ProjectDir, if set, is the workspace of every file; see [config.Load].
	ProjectDir string
	Decoder    Decoder
}

// Config is the validated contents of the config files. Loading one starts nothing, so a file is
// applied whole or not at all.
type Config struct {
	Settings
	source  Source
	entries []*entryConfig
	// The names of the entries that are not served.
	disabled, selfReferences []string
	// notices describe what is ignored although a host would act on it.
	notices []string
	// storeKey identifies the gateway across restarts; see [app.OpenService].
	storeKey []string
	// watchedFiles trigger a reload when they change.
	watchedFiles []string
}

// Load reads and validates the config files. An error in the host's keys of one entry
// does not fail it: that entry is reported as broken.
func Load(source Source) (*Config, error) {
	file, err := config.Load(source.Paths, source.ProjectDir)
	if err != nil {
		return nil, err
	}
	c := &Config{source: source, storeKey: file.Paths, watchedFiles: file.Sources, notices: file.Notices}
	paths := strings.Join(source.Paths, " or ")
	c.Settings, err = source.Decoder.DecodeSettings(file.Settings)
	if err != nil {
		return nil, err
	}
	if c.MergeWait <= 0 {
		return nil, app.UsageErrorf("--merge-wait must be above 0")
	}
	if err := c.Defaults.checkCommon(); err != nil {
		return nil, fmt.Errorf(`the command line, or "bridge" in %s: %w`, paths, err)
	}
	for _, entry := range file.Entries {
		err = errors.Join(err, c.addEntry(entry))
	}
	for _, rule := range c.Service.Listen.Auth.Options.ServerScopes {
		name, _, _ := strings.Cut(rule, "=")
		// A disabled entry counts: a reload can enable it, but cannot add its scope.
		if !slices.ContainsFunc(file.Entries, func(e config.Entry) bool { return strings.EqualFold(e.Name, strings.TrimSpace(name)) }) {
			err = errors.Join(err, fmt.Errorf("--server-scope would guard nothing: no entry of %s is at /%s", paths, name))
		}
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Config) addEntry(entry config.Entry) error {
	switch {
	case entry.Disabled:
		c.disabled = append(c.disabled, entry.Name)
	case isSelfReference(entry, c.Service.Listen.Options):
		c.selfReferences = append(c.selfReferences, entry.Name)
	default:
		e, err := c.newEntryConfig(entry)
		if err != nil {
			return err
		}
		c.entries, c.watchedFiles = append(c.entries, e), append(c.watchedFiles, e.settings.Files...)
	}
	return nil
}

// isSelfReference reports whether an entry's URL, or an argument of its command, is
// an endpoint of this gateway that would call the entry recursively. A host's file
// has such an entry as soon as that host uses the gateway.
func isSelfReference(e config.Entry, listen httpserve.Options) bool {
	addresses := []string{listen.Addr}
	if host, port, err := net.SplitHostPort(listen.Addr); err == nil && slices.Contains([]string{"", "0.0.0.0", "::", "localhost", "127.0.0.1", "::1"}, host) {
		addresses = append(addresses, "localhost:"+port, "127.0.0.1:"+port, "[::1]:"+port)
	}
	var roots []string
	for _, address := range addresses {
		roots = append(roots, "http://"+address, "https://"+address)
	}
	if listen.PublicURL != "" {
		roots = append(roots, strings.TrimSuffix(listen.PublicURL, "/"))
	}
	paths := []string{"/mcp", "/sse", "/" + e.Name + "/mcp", "/" + e.Name + "/sse"}
	for _, target := range append([]string{e.URL}, e.Command...) {
		target, _, _ = strings.Cut(target, "?")
		for _, root := range roots {
			if path, ok := strings.CutPrefix(target, root); ok && slices.Contains(paths, strings.TrimSuffix(path, "/")) {
				return true
			}
		}
	}
	return false
}

// checkAnyEntryUsable returns the entries' errors if the file shows all of them to be broken.
func (c *Config) checkAnyEntryUsable() (err error) {
	for _, e := range c.entries {
		if e.Err == nil {
			return nil
		}
		err = errors.Join(err, e.Err)
	}
	return err
}

// logNotices logs the notices that are not among previous.
func (c *Config) logNotices(previous []string) {
	for _, notice := range c.notices {
		if !slices.Contains(previous, notice) {
			slog.Warn(notice)
		}
	}
}
