package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
)

// syntax is a host's way to write variables.
type syntax struct {
	// reference matches one reference. If nil, all text is literal.
	reference *regexp.Regexp
	// resolve returns the value of a reference in the scalar n.
	resolve func(x *expander, n *node, reference string) (string, error)
}

var (
	literalSyntax  = &syntax{}
	standardSyntax = &syntax{regexp.MustCompile(`\$?\$\{[^{}]*\}`), (*expander).resolveStandard}
	geminiSyntax   = &syntax{regexp.MustCompile(`\$?\$\{[^{}]*\}|\$[A-Za-z_]\w*|%\w+%`), (*expander).resolveGemini}
	opencodeSyntax = &syntax{regexp.MustCompile(`\{(?:env|file):[^}]+\}`), (*expander).resolveOpencode}
)

// expander expands the variables of one entry, or of a file's own settings.
type expander struct {
	file   *file
	syntax *syntax
	own    map[string]string // the entry's env and envFile
	// secrets are the values that came from variables and files.
	secrets []string
}

func (f *file) newExpander() *expander { return &expander{file: f, syntax: standardSyntax} }

// expand returns a scalar with its variables expanded, or "" for an absent one.
func (x *expander) expand(n *node) (string, error) {
	text, err := n.scalar()
	if x.syntax.reference != nil {
		text = x.syntax.reference.ReplaceAllStringFunc(text, func(reference string) string {
			value, cause := x.syntax.resolve(x, n, reference)
			if cause != nil && err == nil {
				err = n.errorf("%w", cause)
			}
			return value
		})
	}
	if strings.ContainsRune(text, 0) {
		return "", n.errorf("the value holds a NUL character")
	}
	return text, err
}

// expandAll is expand for each of the elements of n.
func (x *expander) expandAll(n *node) (texts []string, err error) {
	for _, element := range n.elements() {
		text, err := x.expand(element)
		if err != nil {
			return nil, err
		}
		texts = append(texts, text)
	}
	return texts, nil
}

// expandPath returns an absolute path, or "" for an absent one.
func (x *expander) expandPath(n *node) (string, error) {
	path, err := x.expand(n)
	if err != nil || path == "" {
		return "", err
	}
	return resolvePath(x.file.workspace, path), nil
}

// resolvePath expands a leading ~, and makes a relative path start at dir.
func resolvePath(dir, path string) string {
	if home, err := os.UserHomeDir(); err == nil && (path == "~" || strings.HasPrefix(filepath.ToSlash(path), "~/")) {
		return filepath.Join(home, path[1:])
	}
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(dir, path)
}

var (
	// envReference is VAR or env:VAR, with an optional default.
	envReference = regexp.MustCompile(`(?s)^(?:env:([^:]+)|([A-Za-z_]\w*))(:-.*)?$`)
	// editorReference is what only an editor can resolve, such as input:token.
	editorReference = regexp.MustCompile(`^(?:input|command|config|workspaceFolder):`)
)

// unsetVariableError has the name of a variable that is not set.
type unsetVariableError string

func (name unsetVariableError) Error() string {
	return fmt.Sprintf("the variable %s is not set; set it, or write $${%[1]s} to pass the text on", string(name))
}

// resolveStandard resolves ${...}, as the editors and Claude Code write it.
func (x *expander) resolveStandard(_ *node, reference string) (string, error) {
	if escaped, ok := strings.CutPrefix(reference, "$$"); ok {
		return "$" + escaped, nil
	}
	name := reference[2 : len(reference)-1]
	switch name {
	case "userHome":
		return os.UserHomeDir()
	case "workspaceFolder", "workspaceRoot", "workspacePath":
		return x.file.workspace, nil
	case "workspaceFolderBasename":
		return filepath.Base(x.file.workspace), nil
	case "extensionPath":
		return filepath.Dir(x.file.root.source.path), nil
	case "pathSeparator", "/":
		return string(filepath.Separator), nil
	}
	if path, ok := strings.CutPrefix(name, "file:"); ok && !strings.HasPrefix(path, "-") {
		return x.readFileVariable(path)
	}
	if editorReference.MatchString(name) {
		return "", fmt.Errorf("%s needs an editor to resolve it; put the value in a variable, and write ${env:NAME}", reference)
	}
	match := envReference.FindStringSubmatch(name)
	if match == nil {
		return reference, nil // a shell's, such as ${1}
	}
	name = cmp.Or(match[1], match[2])
	// A bare name is the entry's own first, as it is when the server itself
	// expands its arguments. With env: it is the bridge's first.
	value, isSet := x.own[name]
	if inherited, ok := x.file.lookupEnv(name); ok && (!isSet || match[1] != "") {
		value, isSet = inherited, true
	}
	if name == "CLAUDE_PROJECT_DIR" && !isSet {
		return x.file.workspace, nil
	}
	x.secrets = append(x.secrets, value)
	if fallback, ok := strings.CutPrefix(match[3], ":-"); ok {
		return cmp.Or(value, fallback), nil
	}
	if !isSet {
		return "", unsetVariableError(name)
	}
	return value, nil
}

// resolveGemini also resolves $VAR and, in env on Windows, %VAR%. An unset variable
// is empty in env and in headers, and stays as written elsewhere.
func (x *expander) resolveGemini(n *node, reference string) (string, error) {
	inEnv, braced := Fold(n.parent.key) == "env", reference
	switch {
	case reference[0] == '%' && (runtime.GOOS != "windows" || !inEnv):
		return reference, nil
	case !strings.HasSuffix(reference, "}"):
		braced = "${env:" + strings.Trim(reference, "$%") + "}"
	}
	value, err := x.resolveStandard(n, braced)
	switch {
	case !errors.As(err, new(unsetVariableError)):
		return value, err
	case inEnv || Fold(n.parent.key) == "headers":
		x.file.addNotice(n, "a variable in the value is not set, and expands to nothing")
		return "", nil
	}
	x.file.addNotice(n, "a variable in the value is not set, and is passed on as text")
	return reference, nil
}

// resolveOpencode resolves {env:VAR}, which is empty if unset, and {file:PATH}.
func (x *expander) resolveOpencode(n *node, reference string) (string, error) {
	kind, name, _ := strings.Cut(reference[1:len(reference)-1], ":")
	if kind == "file" {
		return x.readFileVariable(name)
	}
	return x.lookupOptional(n, name), nil
}

// lookupOptional returns an environment variable that n names, or "" and a notice.
func (x *expander) lookupOptional(n *node, name string) string {
	value, isSet := x.file.lookupEnv(name)
	if !isSet {
		x.file.addNotice(n, "the variable that it names is not set")
	}
	x.secrets = append(x.secrets, value)
	return value
}

// readFileVariable returns the trimmed text of a file. A relative path starts at the
// config file's directory.
func (x *expander) readFileVariable(path string) (string, error) {
	path = resolvePath(filepath.Dir(x.file.root.source.path), path)
	x.file.config.Sources = append(x.file.config.Sources, path)
	text, err := readText(path)
	value := strings.TrimSpace(string(text))
	x.secrets = append(x.secrets, value)
	return value, err
}
