package core

import (
	"slices"

	"github.com/agentbridge/agentbridge/jsonrpc"
)

// The revisions of MCP. They sort as strings.
const (
	Version20241105 = "2024-11-05"
	Version20250326 = "2025-03-26"
	Version20250618 = "2025-06-18"
	Version20251125 = "2025-11-25"
	Version20260728 = "2026-07-28"
)

// IsLegacyVersion reports whether version is a revision of the [Legacy] era.
func IsLegacyVersion(version string) bool {
	return slices.Contains([]string{Version20251125, Version20250618, Version20250326, Version20241105}, version)
}

// DefaultMaxMessage is the default limit on one message, in bytes.
const DefaultMaxMessage = 64 << 20

// The methods that the bridge looks into. All others pass unread.
const (
	MethodInitialize    = "initialize"
	MethodDiscover      = "server/discover"
	MethodPing          = "ping"
	MethodListTools     = "tools/list"
	MethodCallTool      = "tools/call"
	MethodListPrompts   = "prompts/list"
	MethodListResources = "resources/list"
	MethodListTemplates = "resources/templates/list"
	MethodComplete      = "completion/complete"
	MethodListSkills    = "skills/list"
	MethodGetSkill      = "skills/get"
	MethodReadDirectory = "resources/directory/read"
	MethodGetPrompt     = "prompts/get"
	MethodRead          = "resources/read"
	MethodSubscribe     = "resources/subscribe"
	MethodUnsubscribe   = "resources/unsubscribe"
	MethodListen        = "subscriptions/listen"
	MethodSetLevel      = "logging/setLevel"
	MethodElicit        = "elicitation/create"
	MethodSample        = "sampling/createMessage"
	MethodListRoots     = "roots/list"
	MethodGetTask       = "tasks/get"
	MethodUpdateTask    = "tasks/update"
	MethodCancelTask    = "tasks/cancel"
	MethodTaskResult    = "tasks/result"
	MethodListTasks     = "tasks/list"

	MethodInitialized      = "notifications/initialized"
	MethodCancelled        = "notifications/cancelled"
	MethodProgress         = "notifications/progress"
	MethodLog              = "notifications/message"
	MethodAcknowledged     = "notifications/subscriptions/acknowledged"
	MethodToolsChanged     = "notifications/tools/list_changed"
	MethodPromptsChanged   = "notifications/prompts/list_changed"
	MethodResourcesChanged = "notifications/resources/list_changed"
	MethodResourceUpdated  = "notifications/resources/updated"
	MethodTaskStatus       = "notifications/tasks/status"
	MethodTaskChanged      = "notifications/tasks" // the modern form of MethodTaskStatus
	MethodRootsChanged     = "notifications/roots/list_changed"
)

// The values of a modern result's resultType, as JSON.
const (
	ResultComplete      = `"complete"`
	ResultInputRequired = `"input_required"`
	ResultTask          = `"task"`
)

// Keys in the filter of subscriptions/listen.
const (
	FilterURIs    = "resourceSubscriptions"
	FilterTaskIDs = "taskIds"
)

// SubscriptionMeta is the _meta of a subscription's message. The frontend sets the id.
const SubscriptionMeta = `{"` + MetaSubscriptionID + `":` + PlaceholderID + `}`

// NameSeparator joins the name of a merged server's entry to the name of one of
// its tools, prompts or tasks.
const NameSeparator = "__"

// EmptyObject is the JSON value {}. It must not be modified.
var EmptyObject = []byte("{}")

// LogLevels are the levels of RFC 5424, least severe first. They must not be modified.
var LogLevels = []string{"debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"}

// LogSeverity returns the 1-based index in [LogLevels] of a JSON string, or 0 if it is not a level.
func LogSeverity(level []byte) int { return 1 + slices.Index(LogLevels, string(jsonrpc.Text(level))) }

// Keys that MCP reserves in _meta, and the names of its extensions.
const (
	MetaVersion        = "io.modelcontextprotocol/protocolVersion"
	MetaClientInfo     = "io.modelcontextprotocol/clientInfo"
	MetaCapabilities   = "io.modelcontextprotocol/clientCapabilities"
	MetaLogLevel       = "io.modelcontextprotocol/logLevel"
	MetaServerInfo     = "io.modelcontextprotocol/serverInfo"
	MetaSubscriptionID = "io.modelcontextprotocol/subscriptionId"
	MetaRelatedTask    = "io.modelcontextprotocol/related-task"
	ExtensionApps      = "io.modelcontextprotocol/ui"
	ExtensionSkills    = "io.modelcontextprotocol/skills"
	ExtensionTasks     = "io.modelcontextprotocol/tasks"
)

// Error codes beyond JSON-RPC's own.
const (
	CodeHeaderMismatch     = -32020
	CodeMissingCapability  = -32021
	CodeUnsupportedVersion = -32022
	// CodeResourceNotFound and CodeURLElicitationRequired belong to the legacy era alone.
	CodeResourceNotFound       = -32002
	CodeURLElicitationRequired = -32042
	// CodeCancelled is not part of MCP, in which a cancelled call has no response.
	// Frontends pass it on only where their transport needs one.
	CodeCancelled = -32800
)

// ErrCancelled is the response to a call that its [CancelToken] ended.
var ErrCancelled = &jsonrpc.Error{Code: CodeCancelled, Message: "the call was cancelled"}

// Responses to a request with a task id or a requestState that the caller was not given.
var (
	ErrUnknownTask         = jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "no such task: the id is wrong, or the task has expired")
	ErrUnknownRequestState = jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "the requestState is unknown, used or expired, or belongs to another call; call again without it")
)

// CheckModern returns the error that 2026-07-28 prescribes for a request whose
// _meta is incomplete or names another revision, or nil. Frontends check each
// [Modern] request, so that layers and backends need not.
func CheckModern(request *Message) *jsonrpc.Error {
	switch {
	case !jsonrpc.IsString(request.Version):
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "params._meta needs the string %q", MetaVersion)
	case string(jsonrpc.Text(request.Version)) != Version20260728:
		return UnsupportedVersion(string(jsonrpc.Text(request.Version)))
	case !jsonrpc.IsObject(request.Capabilities):
		return jsonrpc.Errorf(jsonrpc.CodeInvalidParams, "params._meta needs the object %q", MetaCapabilities)
	}
	return nil
}

// SupportedVersions is the JSON array of the revisions that a client of the bridge may use.
const SupportedVersions = `["` + Version20260728 + `","` + Version20251125 + `","` + Version20250618 + `","` + Version20250326 + `","` + Version20241105 + `"]`

// UnsupportedVersion returns the error for a revision that we do not speak.
func UnsupportedVersion(requested string) *jsonrpc.Error {
	e := jsonrpc.Errorf(CodeUnsupportedVersion, "unsupported protocol version %.40q", requested)
	e.Data = jsonrpc.Object(
		jsonrpc.Member{Key: "supported", Value: []byte(SupportedVersions)},
		jsonrpc.Member{Key: "requested", Value: jsonrpc.String(requested)})
	return e
}
