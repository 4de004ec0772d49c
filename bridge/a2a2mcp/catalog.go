package a2a2mcp

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/agentbridge/agentbridge/bridge/internal/a2aclient"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const (
	// maxNameLength is the longest name that every model's API accepts for a tool.
	maxNameLength = 64
	// maxAgentNameLength leaves most of a name to the skill.
	maxAgentNameLength = 24
	digestLength       = 8
)

// catalog is the tools of all agents at one moment. It is immutable.
type catalog struct {
	tools    map[string]*tool
	list     []byte        // the result of tools/list
	replaced chan struct{} // closed when a catalog with another list takes over
}

// updateCatalog publishes the tools of an agent's card, if that has changed.
func (s *Server) updateCatalog(updated *agent) {
	s.catalogMu.Lock()
	defer s.catalogMu.Unlock()
	card := updated.Card()
	if card == updated.card {
		return
	}
	updated.card, updated.tools = card, buildTools(updated, card)
	var tools []*tool
	for _, a := range s.agents {
		tools = append(tools, a.tools...)
	}
	old, next := s.catalog.Load(), newCatalog(tools)
	if bytes.Equal(old.list, next.list) {
		next.replaced = old.replaced
	} else {
		defer close(old.replaced)
	}
	s.catalog.Store(next)
}

// newCatalog gives a conflicting name to none of its tools, so the order in which
// agents come up does not matter, and none can receive another's calls.
func newCatalog(tools []*tool) *catalog {
	nameCounts := map[string]int{}
	for _, t := range tools {
		nameCounts[t.name]++
	}
	c := &catalog{tools: map[string]*tool{}, replaced: make(chan struct{})}
	var definitions [][]byte
	copies := map[string]int{} // of a skill that one card lists more than once
	for _, t := range tools {
		name := t.name
		for nameCounts[name] > 1 || name != t.name && (nameCounts[name] > 0 || c.tools[name] != nil) {
			source := t.agent.Key() + t.name + t.skill
			name = appendDigest(t.name, source+" "+strconv.Itoa(copies[source]))
			copies[source]++
		}
		c.tools[name] = t
		definitions = append(definitions, jsonrpc.AppendObject(nil, t.definition, jsonrpc.NewMember("name", jsonrpc.String(name))))
	}
	c.list = fmt.Appendf(nil, `{"resultType":"complete","tools":[%s],"ttlMs":0,"cacheScope":"private"}`, bytes.Join(definitions, []byte(",")))
	return c
}

// buildToolName returns <agent>_<skill>, or only the agent's part if there is no
// skill. Where that drops letters, it ends in a digest of the whole instead.
func buildToolName(agent, skill string) string {
	prefix, agentLossless := sanitizeName(strings.ToLower(agent))
	suffix, skillLossless := sanitizeName(skill)
	if prefix == "" {
		prefix, agentLossless = "agent", false
	}
	name := prefix
	if len(name)+len("_")+len(suffix) > maxNameLength {
		name = name[:min(len(name), maxAgentNameLength)]
	}
	if suffix != "" {
		name += "_" + suffix
	}
	if !agentLossless || !skillLossless || len(name) > maxNameLength || !strings.HasPrefix(name, prefix) {
		return appendDigest(name, agent+"\x00"+skill)
	}
	return name
}

func appendDigest(name, source string) string {
	return name[:min(len(name), maxNameLength-digestLength-1)] + "_" + a2aclient.Digest(source)[:digestLength]
}

// sanitizeName joins the runs of [A-Za-z0-9_-] in text with underscores, and reports
// whether that kept every letter and digit.
func sanitizeName(text string) (_ string, lossless bool) {
	lossless = true
	segments := strings.FieldsFunc(text, func(r rune) bool {
		alphanumeric := unicode.IsLetter(r) || unicode.IsDigit(r)
		if r > unicode.MaxASCII {
			lossless = lossless && !alphanumeric
			return true
		}
		return !alphanumeric && r != '_' && r != '-'
	})
	return strings.Join(segments, "_"), lossless
}
