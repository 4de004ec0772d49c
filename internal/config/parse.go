package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/tailscale/hujson"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileSize = 16 << 20
	// maxBrackets bounds nesting, since the parsers recurse.
	maxBrackets = 200_000
)

// readText returns a file as UTF-8, which it is unless a byte-order mark says otherwise.
func readText(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(f, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
	switch {
	case err != nil:
		return nil, err
	case len(text) > maxFileSize:
		return nil, fmt.Errorf("%s: the file is over %d MiB", path, maxFileSize>>20)
	case !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0:
		return nil, fmt.Errorf("%s: the file is not UTF-8 text; save it as UTF-8", path)
	}
	return text, nil
}

// codexTable identifies Codex's TOML in a file without the extension, such as a pipe.
var codexTable = regexp.MustCompile(`(?m)^[ \t]*\[mcp_servers[.\]]`)

// parseFile reads TOML, or JSON with comments and trailing commas.
func parseFile(path string) (*node, error) {
	text, err := readText(path)
	switch {
	case err != nil:
		return nil, err
	case len(bytes.TrimSpace(text)) == 0:
		return nil, fmt.Errorf("%s: the file is empty", path)
	case bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) > maxBrackets:
		return nil, fmt.Errorf("%s: the file has over %d objects and arrays", path, maxBrackets)
	}
	root := &node{source: &source{path, text, strings.EqualFold(filepath.Ext(path), ".toml") || codexTable.Match(text)}}
	if root.source.isTOML {
		return root, root.parseTOML()
	}
	value, err := hujson.Parse(append(text, '\n')) // a comment on the last line needs its newline
	if err != nil {
		return nil, errors.New(path + ":" + describeJSONError(err))
	}
	root.setJSON(value)
	return root, nil
}

func (n *node) setJSON(value hujson.Value) {
	n.offset = value.StartOffset
	switch value := value.Value.(type) {
	case *hujson.Object:
		n.nodeKind = objectNode
		for _, member := range value.Members {
			n.addChild(member.Name.Value.(hujson.Literal).String(), 0).setJSON(member.Value)
		}
	case *hujson.Array:
		n.nodeKind = arrayNode
		for _, element := range value.Elements {
			n.addChild("", 0).setJSON(element)
		}
	case hujson.Literal:
		if value.Kind() != 'n' {
			n.nodeKind, n.text = scalarNode, value.String()
		}
	}
}

var (
	syntaxPosition = regexp.MustCompile(`^hujson: line (\d+), column (\d+):`)
	syntaxString   = regexp.MustCompile(`(?s)invalid literal: ".*`)
	syntaxLiteral  = regexp.MustCompile(`(?s)invalid literal: .*`)
)

// describeJSONError gives the position as LINE:COLUMN, and omits the value.
func describeJSONError(err error) string {
	text := syntaxPosition.ReplaceAllString(err.Error(), "$1:$2:")
	text = syntaxString.ReplaceAllString(text, `invalid string: close it on the same line, and write each backslash as \\`)
	return syntaxLiteral.ReplaceAllString(text, `invalid value: text needs straight double quotes (")`)
}
