package policy

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/internal/mcptest"
)

func newLayer(t *testing.T, server core.Server, options Options) core.Server {
	t.Helper()
	server, err := New(server, options)
	if err != nil {
		t.Fatal(err)
	}
	return server
}

func TestCallsAndListsFollowTheSameRules(t *testing.T) {
	deny := Options{Deny: []string{"delete*", "gh__push"}, Prefix: "gh__"}
	allow := Options{Allow: []string{"get_?", " v[0-9].[!x] "}, Deny: []string{"get_b"}}
	for _, test := range []struct {
		options Options
		name    string
		allowed bool
	}{
		{deny, `"read"`, true},
		{deny, `"undelete"`, true},
		{deny, `"delete"`, false},
		{deny, `"delete/all"`, false},
		{deny, `"\u0064elete"`, false},
		{deny, `"DELETE"`, false},
		{deny, `" delete"`, false},
		{deny, `"push"`, false},
		{deny, `"push\u0000"`, false},
		{deny, `"pu\ud800sh"`, false},
		{deny, `"\ufeffpush"`, false},
		{deny, `["delete"]`, false},
		{deny, `null`, false},
		{allow, `"get_a"`, true},
		{allow, `"get_\u00e9"`, true},
		{allow, `"v1.y"`, true},
		{allow, `"v1-y"`, false},
		{allow, `"v1.x"`, false},
		{allow, `"GET_a"`, false},
		{allow, `"get_b"`, false},
		{allow, `"get_ab"`, false},
	} {
		tool := `{"name":` + test.name + `}`
		below := &mcptest.Server{Results: map[string]string{"tools/call": `{}`, "tools/list": `{"tools":[` + tool + `],"nextCursor":"2"}`}}
		session := mcptest.Connect(t, newLayer(t, below, test.options), core.Caller{})
		rejected := session.Start("tools/call", tool).Expect(t).Error != nil
		if ran := below.CountReceived("tools/call") == 1; ran != test.allowed || rejected == test.allowed {
			t.Errorf("%s: ran %v, refused %v", test.name, ran, rejected)
		}
		if !test.allowed {
			tool = ""
		}
		session.Start("tools/list", `{}`).Expect(t, `"tools":[`+tool+`]`, `"nextCursor":"2"`)
	}
}

func TestOtherSpellingsOfACallAreRejected(t *testing.T) {
	below := new(mcptest.Server)
	session := mcptest.Connect(t, newLayer(t, below, Options{Deny: []string{"delete"}}), core.Caller{})
	session.Start("Tools/Call", `{"name":"delete"}`).Expect(t, "not allowed")
	session.Start("tools/call", `["delete",{}]`).Expect(t, "not allowed")
	for _, method := range []string{"tools/call", "notifications/initialized"} {
		if err := session.Send(core.NewNotification(method, []byte(`{"name":"delete"}`))); err != nil {
			t.Error(err)
		}
	}
	if below.CountReceived("") != 1 || below.CountReceived("initialized") != 1 {
		t.Errorf("the server got %s", below.FormatReceived())
	}
}

func TestMalformedGlobsAreRejected(t *testing.T) {
	for _, glob := range []string{"", " ", "get_[", "[z-a]", "{get,list}_*", "a|b"} {
		if _, err := New(new(mcptest.Server), Options{Deny: []string{glob}}); err == nil {
			t.Errorf("%q was taken", glob)
		}
	}
}

const policyTools = `{"tools":[{"name":"look","annotations":{"readOnlyHint":true}},{"name":"poke","annotations":{"readOnlyHint":"true"}},{"name":"plain"}]}`

func TestPolicyReadOnlyFollowsTheList(t *testing.T) {
	for _, era := range []core.Era{core.Legacy, core.Modern} {
		below := &mcptest.Server{Results: map[string]string{"tools/call": `{"ran":true}`, "tools/list": policyTools}}
		session := mcptest.Connect(t, newLayer(t, below, Options{ReadOnly: true}), core.Caller{Era: era})
		session.Start("tools/list", `{}`).Expect(t, `"tools":[{"name":"look","annotations":{"readOnlyHint":true}}]`)
		for _, name := range []string{"poke", "plain", "unlisted"} {
			session.Start("tools/call", `{"name":"`+name+`"}`).Expect(t, "--read-only", "-32602")
		}
		session.Start("tools/call", `{"name":"look"}`).Expect(t, `"ran"`)

		below.SetResult("tools/list", `{"tools":[{"name":"look"}]}`)
		below.LastConn().Client.Deliver(core.NewNotification(core.MethodToolsChanged, nil))
		session.Unrelated.Expect(t, core.MethodToolsChanged)
		session.Start("tools/call", `{"name":"look"}`).Expect(t, "--read-only")
		if n := below.CountReceived("tools/call"); n != 1 {
			t.Errorf("%d calls ran", n)
		}
	}
}

func TestPolicyReadOnlyWhileTheListIsOutstanding(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		below := new(mcptest.Server)
		session := mcptest.Connect(t, newLayer(t, below, Options{ReadOnly: true}), core.Caller{})
		waiting := session.Start("tools/call", `{"name":"look"}`)
		cancelled := session.Start("tools/call", `{"name":"look"}`)
		cancelled.Token.Cancel("")
		if !cancelled.Expect(t).Cancelled() {
			t.Error("the cancelled call ended otherwise")
		}
		synctest.Wait()
		list := below.TakeCall(t, "tools/list")
		list.Sink.Deliver(core.NewRequest(core.MethodListRoots, nil))
		session.Unrelated.Expect(t, core.MethodListRoots)
		list.Sink.Deliver(core.NewError(errors.New("out of order")))
		waiting.Expect(t, "cannot check", "out of order")
		if below.CountReceived("tools/call") != 0 {
			t.Error("an unchecked call ran")
		}
	})
}
