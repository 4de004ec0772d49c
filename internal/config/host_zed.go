package config

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"runtime"
)

// prepareZed reads the user's settings, which hold the agent's for every project.
func prepareZed(f *file) error {
	if runtime.GOOS == "windows" {
		return f.addUserSettings(filepath.Join(os.Getenv("APPDATA"), "Zed", "settings.json"))
	}
	return f.addUserSettings(filepath.Join(findUserConfigDir(), "zed", "settings.json"))
}

// restrictZed applies the default agent profile and agent.tool_permissions.
func restrictZed(f *file, e *Entry) error {
	return errors.Join(restrictZedProfile(f, e), restrictZedPermissions(f.findSetting("agent", "tool_permissions"), e))
}

func restrictZedProfile(f *file, e *Entry) error {
	name, nameErr := f.findSetting("agent", "default_profile").scalar()
	name = cmp.Or(name, "write") // the only built-in profile that enables all servers
	profile := f.findSetting("agent", "profiles", name)
	enableAll, allErr := profile.find("enable_all_context_servers").boolean(name == "write")
	filter := ToolFilter{Source: "agent.profiles." + name}
	filter.addRules("", "*", enableAll)
	tools, err := profile.find("context_servers", e.Key, "tools").members()
	for _, tool := range tools {
		enabled, toolErr := tool.boolean(enableAll)
		filter.addRules("", tool.key, enabled)
		err = errors.Join(err, toolErr)
	}
	e.addToolFilter(filter)
	return errors.Join(nameErr, allErr, err)
}

func restrictZedPermissions(permissions *node, e *Entry) error {
	fallback, fallbackErr := permissions.find("default").scalar()
	filter := ToolFilter{Source: "agent.tool_permissions"}
	filter.addRules("", "*", fallback != "deny")
	tools, err := permissions.find("tools").members()
	for _, tool := range tools {
		action, toolErr := tool.find("default").scalar()
		filter.addRules("mcp:"+e.Key+":", tool.key, cmp.Or(action, fallback) != "deny")
		err = errors.Join(err, toolErr)
	}
	e.addToolFilter(filter)
	return errors.Join(fallbackErr, err)
}
