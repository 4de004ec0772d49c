// A small stdio host for the conformance suite's client scenarios. It starts
// `bridge http2stdio URL` and uses all that the server offers. It only passes on
// a client's registration, so what a scenario checks of OAuth is the bridge's doing.
//
//   AGENTBRIDGE=path SCENARIOS="NAME..." node stdio-host.mjs URL
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";

const { env } = process;
const version = env.MCP_CONFORMANCE_PROTOCOL_VERSION;
const scenario = env.MCP_CONFORMANCE_SCENARIO;
const context = JSON.parse(env.MCP_CONFORMANCE_CONTEXT ?? "{}");
const modern = version >= "2026-07-28";
const clientInfo = { name: "stdio-host", version: "1" };
const capabilities = { elicitation: {}, roots: {}, sampling: {} };

if (!env.SCENARIOS.split(" ").includes(scenario)) process.exit(); // the suite also runs extensions

const flags = ["--browser", "node browser.mjs", "--client-metadata-url", "https://conformance-test.local/client-metadata.json"];
if (context.client_id) flags.push("--client-id", context.client_id);
if (context.client_secret) flags.push("--client-secret", context.client_secret, "--client-issuer", await issuer());
if (scenario.includes("client-credentials")) flags.push("--client-credentials");
const bridge = spawn(env.AGENTBRIDGE, ["http2stdio", ...flags, process.argv.at(-1)], {
  cwd: import.meta.dirname,
  stdio: ["pipe", "pipe", "inherit"],
});

// Whoever has a secret knows where it is from, but the suite does not say.
async function issuer() {
  const metadata = await fetch(new URL("/.well-known/oauth-protected-resource/mcp", process.argv.at(-1)));
  return (await metadata.json()).authorization_servers[0];
}

const waiting = new Map();
const send = (message) => bridge.stdin.write(JSON.stringify({ jsonrpc: "2.0", ...message }) + "\n");
createInterface(bridge.stdout).on("line", (line) => {
  const message = JSON.parse(line);
  if (!message.method) waiting.get(message.id)(message);
  else if ("id" in message) send({ id: message.id, result: acceptDefaults(message) });
});

// acceptDefaults accepts a form as it is filled in by default.
function acceptDefaults({ params }) {
  const fields = Object.entries(params.requestedSchema.properties);
  return { action: "accept", content: Object.fromEntries(fields.map(([name, field]) => [name, field.default ?? sample(field)])) };
}

const sample = ({ type }) => ({ number: 1, integer: 1, boolean: true, string: "text" })[type];

async function call(method, params = {}) {
  const id = waiting.size;
  const _meta = {
    "io.modelcontextprotocol/protocolVersion": version,
    "io.modelcontextprotocol/clientInfo": clientInfo,
    "io.modelcontextprotocol/clientCapabilities": capabilities,
  };
  send({ id, method, params: modern ? { ...params, _meta } : params });
  const { result, error } = await new Promise((resolve) => waiting.set(id, resolve));
  if (error) throw new Error(`${method}: ${JSON.stringify(error)}`);
  return result;
}

async function callTool(params) {
  const result = await call("tools/call", params);
  if (result.resultType !== "input_required") return;
  const inputResponses = Object.fromEntries(Object.entries(result.inputRequests).map(([key, request]) => [key, acceptDefaults(request)]));
  await callTool({ ...params, inputResponses, requestState: result.requestState });
}

function sampleCall({ name, inputSchema }) {
  const required = inputSchema.required ?? [];
  return { name, arguments: Object.fromEntries(required.map((key) => [key, sample(inputSchema.properties[key])])) };
}

async function useEverything() {
  const server = modern ? await call("server/discover") : await call("initialize", { protocolVersion: version, capabilities, clientInfo });
  if (!modern) send({ method: "notifications/initialized" });
  const { tools = [] } = await call("tools/list");
  if (scenario === "json-schema-ref-no-deref") return; // its server can only list
  for (const params of context.toolCalls ?? tools.map(sampleCall)) await callTool(params);
  if (server.capabilities.resources) {
    for (const { uri } of (await call("resources/list")).resources) await call("resources/read", { uri });
  }
  if (server.capabilities.prompts) {
    for (const { name } of (await call("prompts/list")).prompts) await call("prompts/get", { name });
  }
}

try {
  await useEverything();
  console.log("finished");
} catch (error) {
  console.error(error);
  console.log("failed");
}
bridge.stdin.end();
await once(bridge, "exit");
