package merge

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/policy"
	"github.com/agentbridge/agentbridge/internal/mcptest"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

// newExtensionEntry returns an entry that declares extensions, and has the given results too.
func newExtensionEntry(name, extensions string, results map[string]string) (Entry, *mcptest.Server) {
	e, server := newFakeEntry(name)
	for _, method := range []string{core.MethodInitialize, core.MethodDiscover} {
		server.SetResult(method, `{"capabilities":{"extensions":{`+extensions+`}}}`)
	}
	server.SetResult(core.MethodCallTool, `{"from":"`+name+`"}`)
	for method, result := range results {
		server.SetResult(method, result)
	}
	return e, server
}

func runInEachEra(t *testing.T, test func(t *testing.T, era core.Era)) {
	for _, era := range []core.Era{core.Legacy, core.Modern} {
		synctest.Test(t, func(t *testing.T) { test(t, era) })
	}
}

func TestBareNameIsRoutedOnlyToASingleTool(t *testing.T) {
	runInEachEra(t, func(t *testing.T, era core.Era) {
		a, _ := newExtensionEntry("a", "", map[string]string{core.MethodListTools: `{"tools":[{"name":"both"},{"name":"delete"},{"name":"erase"}]}`})
		b, serverB := newExtensionEntry("b", "", map[string]string{core.MethodListTools: `{"tools":[{"name":"both"},{"name":"delete"},{"name":"refresh"}]}`})
		a.Server, _ = policy.New(a.Server, policy.Options{Deny: []string{"delete", "erase"}})
		s := openSession(t, newMerged(t, a, b), era)
		for name, expected := range map[string]string{
			"refresh": `"from":"b"`, "both": "ambiguous", "delete": "ambiguous", "erase": "not allowed", "missing": "unknown name",
		} {
			s.Start(core.MethodCallTool, `{"name":"`+name+`"}`).Expect(t, expected)
		}
		if n := serverB.CountReceived(core.MethodCallTool); n != 1 {
			t.Errorf("b got %d calls, want 1", n)
		}
	})
}

func TestLongNameIsShortenedAndAuthorizedInFull(t *testing.T) {
	longName := strings.Repeat("é", 40)
	for _, entryName := range []string{"a", strings.Repeat("n", 60)} {
		synctest.Test(t, func(t *testing.T) {
			e, server := newExtensionEntry(entryName, "", map[string]string{core.MethodListTools: fmt.Sprintf(`{"tools":[{"name":"%sx"},{"name":"%[1]sy"}]}`, longName)})
			merged := New(Options{AuthorizeTool: func(_ []string, fullName []byte) error {
				if string(fullName) == entryName+"__"+longName+"y" {
					return errors.New("needs a scope")
				}
				return nil
			}})
			if err := merged.Set([]Entry{e}); err != nil {
				t.Fatal(err)
			}
			list := openSession(t, merged, core.Modern).Start(core.MethodListTools, "{}").Expect(t)
			tools := slices.Collect(jsonrpc.Elements(jsonrpc.Get(list.Result, "tools")))
			s := openSession(t, merged, core.Modern) // it has listed nothing
			for i, expected := range []string{"from", "needs a scope"} {
				if name := jsonrpc.Text(jsonrpc.Get(tools[i], "name")); len(name) > maxToolNameSize {
					t.Errorf("%s has %d bytes", name, len(name))
				}
				s.Start(core.MethodCallTool, string(tools[i])).Expect(t, expected)
			}
			mcptest.ExpectText(t, server.Received(core.MethodCallTool)[0], `"name":"`+longName+`x"`)
			s.Start(core.MethodCallTool, `{"name":"`+entryName+"__"+longName+`x"}`).Expect(t, "from")
		})
	}
}

func TestViewsAreRoutedAndRenamedOnConflict(t *testing.T) {
	runInEachEra(t, func(t *testing.T, era core.Era) {
		var entries []Entry
		for _, name := range []string{"a", "b"} {
			e, _ := newExtensionEntry(name, "", map[string]string{
				core.MethodListTools: `{"tools":[{"name":"x","_meta":{"ui":{"resourceUri":"ui://app"},"ui/resourceUri":"ui://app"}},{"name":"y","_meta":{"ui":{"resourceUri":"ui://of-` + name + `"}}}]}`,
				core.MethodRead:      `{"contents":[{"uri":"ui://app","text":"view of ` + name + `"}]}`,
			})
			entries = append(entries, e)
		}
		s := openSession(t, newMerged(t, entries...), era)
		s.Start(core.MethodListTools, "{}").Expect(t, `{"resourceUri":"ui://a__app"},"ui/resourceUri":"ui://a__app"`, "ui://b__app", "ui://of-a")
		s.Start(core.MethodRead, `{"uri":"ui://b__app"}`).Expect(t, `{"uri":"ui://b__app","text":"view of b"}`)
		s.Start(core.MethodRead, `{"uri":"ui://of-a"}`).Expect(t, "view of a")
		s.Start(core.MethodRead, `{"uri":"ui://b__other"}`).Expect(t, "not found")
	})
}

func TestSkillsAreListedAndRoutedByURI(t *testing.T) {
	runInEachEra(t, func(t *testing.T, era core.Era) {
		plain, plainServer := newFakeEntry("plain")
		entries := []Entry{plain}
		for _, skill := range [][2]string{{"pdf", `{"directoryRead":true}`}, {"pdf-forms", "{}"}} {
			from := `{"from":"` + skill[0] + `"}`
			e, _ := newExtensionEntry(skill[0], `"`+core.ExtensionSkills+`":`+skill[1], map[string]string{
				core.MethodListSkills: `{"skills":[{"uri":"skill://` + skill[0] + `/SKILL.md"}]}`, core.MethodGetSkill: from, core.MethodReadDirectory: from,
			})
			entries = append(entries, e)
		}
		merged := newMerged(t, entries...)
		s := openSession(t, merged, era, `"`+core.ExtensionSkills+`":{}`)
		s.Start(core.MethodListSkills, "{}").Expect(t, `[{"uri":"skill://pdf/SKILL.md"},{"uri":"skill://pdf-forms/SKILL.md"}]`)
		s.Start(core.MethodGetSkill, `{"uri":"skill://pdf-forms/SKILL.md"}`).Expect(t, `"from":"pdf-forms"`)
		s.Start(core.MethodReadDirectory, `{"uri":"skill://pdf"}`).Expect(t, `"from":"pdf"`)
		s.Start(core.MethodRead, `{"uri":"skill://pdf/scripts/fill.py"}`).Expect(t, `"from":"pdf"`)
		s.Start(core.MethodGetSkill, `{"uri":"other://missing/SKILL.md"}`).Expect(t, "-32602")
		if plainServer.CountReceived("skill") > 0 {
			t.Errorf("an entry without the extension got%s", plainServer.FormatReceived())
		}
	})
}

func TestUnknownMethodGoesToItsOnlyPossibleEntry(t *testing.T) {
	runInEachEra(t, func(t *testing.T, era core.Era) {
		newEntry := func(name, extensions string) Entry {
			from := `{"from":"` + name + `"}`
			e, _ := newExtensionEntry(name, extensions, map[string]string{"search/query": from, "acme/custom": from, "Tools/Call": from})
			return e
		}
		search, other, plain := newEntry("search", `"com.acme/search":{}`), newEntry("other", `"com.acme/other":{}`), newEntry("plain", "")
		s := openSession(t, newMerged(t, search, other, plain), era, "com.acme/search", "com.acme/other")
		s.Start("search/query", "{}").Expect(t, `"from":"search"`)
		s.Start("acme/custom", "{}").Expect(t, "-32601")
		s.Start("acme/custom", `{"uri":"mem://plain"}`).Expect(t, `"from":"plain"`)
		s = openSession(t, newMerged(t, other, plain), era)
		s.Start("acme/custom", "{}").Expect(t, `"from":"other"`)
		s.Start("Tools/Call", "{}").Expect(t, "-32601")
	})
}

// The modern HTTP frontend looks up each called tool, for its Mcp-Param headers.
func TestLookupOfAToolDoesNotWaitForOtherEntries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		quick, _ := newFakeEntry("quick")
		slow := new(mcptest.Server)
		catalog := core.NewCatalog(mcptest.Connect(t, newMerged(t, quick, Entry{Name: "slow", Server: slow}), core.Caller{Era: core.Modern}), core.Modern, core.CatalogOptions{})
		for range 3 {
			begin := time.Now()
			if tool, err := catalog.Lookup(t.Context(), []byte("quick__x__y"), nil); tool == nil || time.Since(begin) > 0 {
				t.Errorf("got %v, %v after %v", tool, err, time.Since(begin))
			}
			time.Sleep(time.Minute)
		}
		if slow.CountReceived("") > 0 {
			t.Errorf("the other entry got%s", slow.FormatReceived())
		}
	})
}
