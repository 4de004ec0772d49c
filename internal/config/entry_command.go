package config

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

func (e *Entry) readCommand(keys *entryKeys, x *expander) error {
	dir, err := x.expandPath(keys.cwd)
	if err != nil {
		return err
	}
	e.Dir = cmp.Or(dir, x.file.workspace)
	words, err := x.expandAll(keys.command) // opencode's is an array
	if err != nil {
		return err
	}
	// Errors name the program, so it must not be a whole line with a key in it.
	if len(words) == 1 {
		words[0] = strings.TrimSpace(words[0])
		if !isFile(e.findProgram(words[0])) {
			words = splitWords(words[0])
		}
	}
	switch {
	case len(words) == 0 || words[0] == "":
		return keys.command.errorf("the command is empty")
	case assignment.MatchString(words[0]):
		return keys.command.errorf(`no shell reads the command; put its variables under "env"`)
	case keys.args != nil && keys.args.kind() != arrayNode:
		return keys.args.errorf("an array is needed here, with a string for each argument")
	}
	args, err := x.expandAll(keys.args)
	e.Command = slices.Concat([]string{e.findProgram(words[0])}, words[1:], args)
	return err
}

var (
	assignment = regexp.MustCompile(`^\w+=`)
	quoted     = regexp.MustCompile(`"([^"]*)"|'([^']*)'`)
	word       = regexp.MustCompile(`(?:` + quoted.String() + `|\S)+`)
)

// splitWords splits a command line, as Cursor's files have them, at the spaces
// outside quotes. A backslash is plain text, for Windows' paths.
func splitWords(line string) []string {
	words := word.FindAllString(line, -1)
	for i := range words {
		words[i] = quoted.ReplaceAllString(words[i], "$1$2")
	}
	return words
}

// isFile also finds a program whose extension is left out, as Windows allows.
func isFile(path string) bool {
	_, statErr := os.Stat(path)
	_, lookErr := exec.LookPath(path)
	return statErr == nil || lookErr == nil
}

// findProgram finds a program as the child would: relative to its directory, or in
// its own PATH. Any other is left to the bridge's PATH.
func (e *Entry) findProgram(program string) string {
	if strings.ContainsAny(program, `/\`) {
		return resolvePath(e.Dir, program)
	}
	for _, dir := range filepath.SplitList(e.Env["PATH"]) {
		if path, err := exec.LookPath(filepath.Join(resolvePath(e.Dir, dir), program)); err == nil {
			return path
		}
	}
	return program
}
