package a2a2mcp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/agentbridge/agentbridge/bridge/core"
	"github.com/agentbridge/agentbridge/bridge/internal/a2aclient"
	"github.com/agentbridge/agentbridge/bridge/internal/inputrequest"
	"github.com/agentbridge/agentbridge/internal/a2a"
	"github.com/agentbridge/agentbridge/jsonrpc"
)

const (
	// inputKey names our one input request, and textField the one field of textForm.
	inputKey  = "agent"
	textField = "answer"
	textForm  = `{"type":"object","properties":{"` + textField + `":{"type":"string","title":"Your answer"}},"required":["` + textField + `"]}`

	// authTimeout is how long the user has to sign in after agreeing to. Then the
	// host gets the instructions, and a handle to continue with.
	authTimeout = 45 * time.Second
)

var (
	urlPattern        = regexp.MustCompile(`https?://[^\s<>"'\\\x60]+`)
	jsonStringPattern = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

	errDeclined = errors.New("the user did not provide the input that the agent requested, so its task was cancelled")
)

// requestInput returns the result for an interrupted task: an elicitation if the
// host supports it, and otherwise the agent's message and a handle.
func (t *toolCall) requestInput() []byte {
	params, retry := t.buildElicitation()
	if params == nil || !t.canElicit(params) || t.authTimedOut {
		return t.requestInputByHandle()
	}
	retry.Fingerprint = a2aclient.Fingerprint(&t.tracker.Task.Status)
	t.server.startInputTimeout(t.buildTaskKey(), retry.Fingerprint)
	return inputrequest.Result{
		Requests: []inputrequest.Request{{Key: inputKey, Method: core.MethodElicit, Params: params}},
		State:    t.sealState(retry), AbandonState: t.sealState(requestState{Step: stepCancel}),
	}.Encode()
}

// buildElicitation returns the params that elicit the task's input, or nil if
// none can, and what the retry is to do. A form never requests credentials.
func (t *toolCall) buildElicitation() (params []byte, retry requestState) {
	status := &t.tracker.Task.Status
	if params := status.Message.Elicitation(); params != nil && (status.State == a2a.InputRequired || readMode(params) == "url") {
		return params, requestState{Step: stepSendNative}
	}
	parts := t.findPrompt()
	prompt := renderParts(parts)
	if status.State == a2a.AuthRequired {
		prompt = t.tracker.CredentialRedactor().String(prompt) // it may come from an artifact
		if signInURL := findFirstURL(prompt); signInURL != "" {
			params = fmt.Appendf(nil, `{"mode":"url","message":%s,"url":%s}`, jsonrpc.String(prompt), jsonrpc.String(signInURL))
		}
		return params, requestState{Step: stepWaitForAuth}
	}
	for _, part := range parts {
		if part.Kind == a2a.RawPart { // a form cannot show it
			return nil, retry
		}
	}
	form, retry := []byte(textForm), requestState{Step: stepSendText}
	if schema, requestID, count := status.Message.FindInputPart(a2a.InputSchemaPart); count == 1 {
		if len(schema) > maxFormSchema {
			return nil, retry
		}
		retry.Step = stepSendStructured
		form, retry.Form = buildForm(schema, requestID)
	}
	prompt = cmp.Or(prompt, "The agent needs more input to continue.")
	return fmt.Appendf(nil, `{"mode":"form","message":%s,"requestedSchema":%s}`, jsonrpc.String(prompt), form), retry
}

// findPrompt returns the parts that request input, which some agents do not put
// in the status.
func (t *toolCall) findPrompt() []a2a.Part {
	task := &t.tracker.Task
	if parts := task.Status.Message.Parts; len(parts) > 0 {
		return parts
	}
	if count := len(task.Artifacts); count > 0 {
		return joinChunks(task.Artifacts[count-1].Parts)
	}
	return findLastAgentParts(task)
}

// renderParts returns the text, data and links of parts, a line each. It omits
// an input schema, which becomes the form.
func renderParts(parts []a2a.Part) string {
	var lines []string
	for _, part := range parts {
		switch {
		case part.Kind == a2a.TextPart, part.Kind == a2a.URLPart:
			lines = append(lines, string(jsonrpc.Text(part.Value)))
		case part.Kind == a2a.RawPart, part.InputType() == a2a.InputSchemaPart:
		case part.InputType() == a2a.ValidationErrorPart:
			lines = append(lines, renderValidationErrors(part.Value)...)
		default:
			// Encoders escape the & and / of a URL.
			lines = append(lines, jsonStringPattern.ReplaceAllStringFunc(string(part.Value), func(quoted string) string {
				return `"` + string(jsonrpc.Text([]byte(quoted))) + `"`
			}))
		}
	}
	return strings.Join(lines, "\n")
}

// findFirstURL returns the first URL in text, without the punctuation and Markdown
// around it.
func findFirstURL(text string) string {
	match, _, _ := strings.Cut(urlPattern.FindString(text), "](")
	return strings.TrimRight(match, ".,;:!?)]}*")
}

func readMode(params []byte) string {
	return cmp.Or(string(jsonrpc.Text(jsonrpc.Get(params, "mode"))), "form")
}

// canElicit reports whether the host has declared the mode of an elicitation.
// One that declares no mode supports forms.
func (t *toolCall) canElicit(params []byte) bool {
	declared, mode := jsonrpc.Get(t.request.Capabilities, "elicitation"), readMode(params)
	return jsonrpc.Get(declared, mode) != nil || mode == "form" && jsonrpc.IsObject(declared) && jsonrpc.Get(declared, "url") == nil
}

func (t *toolCall) requestInputByHandle() []byte {
	task := &t.tracker.Task
	var r resultBuilder
	r.addMessage(task.Status.Message.Parts, task.Artifacts)
	r.addArtifacts(task.Artifacts)
	if r.isEmpty() {
		r.addMessage(findLastAgentParts(task), nil)
	}
	instruction := `The agent needs an answer to continue. Call this tool again with the answer as "message", and with task: `
	if task.Status.State == a2a.AuthRequired {
		instruction = `The agent needs the user to sign in or approve, as it says above; never send it credentials. ` +
			`Afterwards, call this tool again with a "message" that says so, and with task: `
	} else if _, _, count := task.Status.Message.FindInputPart(a2a.InputSchemaPart); count == 1 {
		instruction = `The agent needs input that matches the JSON Schema above. Call this tool again with that input as "data", ` +
			`an empty "message", and with task: `
	}
	t.addIgnoredMessageNotice(&r)
	r.addHandle(t, instruction, t.buildHandle(taskHandle))
	// Any other result of a native tool would have to match its output schema.
	r.structured = nil
	return t.finishResult(&r, t.native || task.Status.State == a2a.AuthRequired)
}

// sendInputResponse sends the user's response to the task, unless its status has
// changed, as it has if this retry was made before. So no response is sent twice.
func (t *toolCall) sendInputResponse(state requestState) error {
	found, err := t.tracker.Refresh(t.ctx)
	if err != nil {
		return err
	}
	if found && a2aclient.Fingerprint(&t.tracker.Task.Status) != state.Fingerprint {
		return t.waitForTask()
	}
	response := jsonrpc.Get(t.request.InputResponses, inputKey)
	content := jsonrpc.Get(response, "content")
	var message a2a.Message
	switch action := string(jsonrpc.Text(jsonrpc.Get(response, "action"))); {
	case action == "": // elicit again
		return t.waitForTask()
	case state.Step == stepSendNative:
		return t.tracker.Send(t.ctx, a2a.NewElicitationResponse(response))
	case action != "accept":
		return t.cancelDeclinedTask()
	case state.Step == stepWaitForAuth:
		t.tracker.IgnoreStatus(state.Fingerprint, authTimeout)
		err := t.waitForTask()
		t.authTimedOut = a2aclient.Fingerprint(&t.tracker.Task.Status) == state.Fingerprint
		return err
	case state.Step == stepSendStructured:
		message = state.Form.buildMessage(content)
	case jsonrpc.IsString(jsonrpc.Get(content, textField)):
		message.Parts = []a2a.Part{{Value: jsonrpc.Get(content, textField)}}
	}
	if len(message.Parts) == 0 {
		return t.waitForTask()
	}
	if tool := t.server.catalog.Load().tools[t.name]; tool != nil && tool.agent == t.agent {
		message.Metadata = tool.metadata
	}
	return t.tracker.Send(t.ctx, message)
}

// cancelDeclinedTask cancels a task whose input request will get no response.
func (t *toolCall) cancelDeclinedTask() error {
	if err := t.tracker.Cancel(context.Background()); err != nil {
		return fmt.Errorf("the user did not provide the requested input, and the task could not be cancelled: %w", err)
	}
	return errDeclined
}
