package config

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// prepareClaudeCode selects the project of ~/.claude.json, and reads the settings
// files of the user and the workspace.
func prepareClaudeCode(f *file) error {
	projects, _ := f.root.find("projects").members() // any other type is another program's key
	for _, project := range projects {
		if filepath.Clean(project.key) == f.workspace {
			f.project = project
		}
	}
	if len(f.listOtherProjects()) > 0 {
		f.config.Notices = append(f.config.Notices, f.describeOtherProjects().Error())
	}
	f.layers = append(f.layers, f.project)
	paths := []string{filepath.Join(cmp.Or(os.Getenv("CLAUDE_CONFIG_DIR"), "~/.claude"), "settings.json")}
	for _, dir := range []string{findWorkspace(f.root.source.path), f.workspace} {
		paths = append(paths, filepath.Join(dir, ".claude", "settings.json"), filepath.Join(dir, ".claude", "settings.local.json"))
	}
	return f.addUserSettings(paths...)
}

// listOtherProjects describes each unselected project that has servers.
func (f *file) listOtherProjects() (descriptions []string) {
	projects, _ := f.root.find("projects").members() // any other type is another program's key
	for _, project := range projects {
		servers, _ := project.find("mcpServers").members() // reported if the project is selected
		if project == f.project || len(servers) == 0 {
			continue
		}
		var names []string
		for _, server := range servers {
			names = append(names, deriveName(server.key))
		}
		descriptions = append(descriptions, strconv.Quote(project.key)+" ("+strings.Join(names, ", ")+")")
	}
	return descriptions
}

func (f *file) describeOtherProjects() error {
	return f.root.find("projects").errorf("the servers of these projects are left out; choose one with --project DIR: %s", strings.Join(f.listOtherProjects(), ", "))
}

// restrictClaudeCode applies the lists of disabled servers, and permissions.deny.
func restrictClaudeCode(f *file, e *Entry) (err error) {
	server := "mcp__" + sanitizeName(e.Key)
	for _, settings := range f.layers {
		err = errors.Join(err, e.disableIfListed(settings.findAll("disabledMcpServers")...))
		if filepath.Base(f.root.source.path) == ".mcp.json" {
			err = errors.Join(err, e.disableIfListed(settings.findAll("disabledMcpjsonServers")...))
		}
		for _, list := range settings.findAll("permissions", "deny") {
			patterns, listErr := list.scalars()
			filter := ToolFilter{Source: f.describeSource(list), Sanitized: true}
			for _, pattern := range patterns {
				if pattern == server {
					pattern += "__*"
				}
				filter.addRules(server+"__", pattern, false)
			}
			e.addToolFilter(filter)
			err = errors.Join(err, listErr)
		}
	}
	return err
}
