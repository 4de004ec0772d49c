package subprocess

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// InheritedEnv returns this process's environment without the BRIDGE_*
// variables, which hold the bridge's own secrets.
func InheritedEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(strings.ToUpper(entry), "BRIDGE_") })
}

// EditEnv returns a copy of env in which each edit NAME=VALUE is set, and each
// edit NAME is removed. It is never nil.
func EditEnv(env, edits []string) []string {
	env = append([]string{}, env...)
	for _, edit := range edits {
		name, _, hasValue := strings.Cut(edit, "=")
		env = slices.DeleteFunc(env, func(entry string) bool { return setsVariable(entry, name) })
		if hasValue {
			env = append(env, edit)
		}
	}
	return env
}

// setsVariable reports whether a NAME=value entry has the given name. Windows
// compares names without case, and usually spells PATH as Path.
func setsVariable(entry, name string) bool {
	entryName, _, _ := strings.Cut(entry, "=")
	return entryName == name || runtime.GOOS == "windows" && strings.EqualFold(entryName, name)
}

// FindProgram returns the path of the program that options would run.
func FindProgram(options Options) (string, error) {
	path, err := exec.LookPath(cmp.Or(searchChildPath(&options), options.Command[0]))
	return path, addQuotingHint(err, options.Command[0])
}

func newCommand(options *Options, secrets []string) *exec.Cmd {
	cmd := exec.Command(options.Command[0], options.Command[1:]...)
	cmd.Dir, cmd.Env = options.Dir, EditEnv(options.Env, secrets)
	if path := searchChildPath(options); path != "" {
		cmd.Path, cmd.Err = path, nil
	}
	return cmd
}

// searchChildPath finds the program in the child's PATH, as a shell would. It
// returns "" to leave the search to os/exec, which uses the bridge's PATH.
func searchChildPath(options *Options) string {
	program, list := options.Command[0], os.Getenv("PATH")
	for _, entry := range options.Env {
		if setsVariable(entry, "PATH") {
			_, list, _ = strings.Cut(entry, "=")
		}
	}
	if filepath.Base(program) != program || list == os.Getenv("PATH") {
		return ""
	}
	for _, dir := range filepath.SplitList(list) {
		if dir == "" {
			continue
		}
		if !filepath.IsAbs(dir) {
			dir, _ = filepath.Abs(filepath.Join(options.Dir, dir)) // on failure it is "", where LookPath repeats the default search
		}
		if path, err := exec.LookPath(filepath.Join(dir, program)); err == nil {
			return path
		}
	}
	return ""
}

// addQuotingHint explains a program that is not found because its name holds its arguments.
func addQuotingHint(err error, program string) error {
	if len(strings.Fields(program)) > 1 && (errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist)) {
		return fmt.Errorf("%w; no shell splits the command, so give the program and each argument as separate words, without quotes around them all", err)
	}
	return err
}
