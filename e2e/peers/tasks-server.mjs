// A 2026-07-28 stdio server with the tools that the conformance suite's tasks
// scenarios call. It has no tasks: its tools are slow, and the bridge does the rest.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

const extension = "io.modelcontextprotocol/tasks";
const longerThanTaskAfter = 4000;

const text = (text, isError = false) => ({ content: [{ type: "text", text }], isError });
const newElicitation = (message) => ({
  method: "elicitation/create",
  params: { mode: "form", message, requestedSchema: { type: "object", properties: { name: { type: "string" } } } },
});
const ask = (...keys) => ({
  resultType: "input_required",
  requestState: "asked",
  inputRequests: Object.fromEntries(keys.map((key) => [key, newElicitation(`${key}?`)])),
});
const askLate = (...keys) => async ({ inputResponses }) => {
  if (keys.every((key) => inputResponses?.[key])) return text("done");
  await sleep(longerThanTaskAfter);
  return ask(...keys);
};

const tools = {
  greet: (params) => text(`Hello, ${params.arguments?.name}!`),
  slow_compute: ({ arguments: { seconds = 1 } = {} }) => sleep(seconds && Math.max(longerThanTaskAfter, 1000 * seconds), text("computed")),
  confirm_delete: askLate("confirm"),
  multi_input: askLate("name", "confirm"),
  async failing_job({ _meta }) {
    if (!_meta["io.modelcontextprotocol/clientCapabilities"].extensions?.[extension]) {
      throw { code: -32021, message: "this tool needs tasks", data: { requiredCapabilities: { extensions: { [extension]: {} } } } };
    }
    return sleep(longerThanTaskAfter, text("the job failed", true));
  },
  async protocol_error_job() {
    throw await sleep(longerThanTaskAfter, { code: -32603, message: "the job broke" });
  },
  test_tool_with_task: ({ inputResponses }) =>
    inputResponses ? sleep(longerThanTaskAfter, text(`Hello, ${inputResponses.user_name.content.name}!`)) : ask("user_name"),
};

const uncached = { ttlMs: 0, cacheScope: "private" };
const methods = {
  "server/discover": () => ({
    supportedVersions: ["2026-07-28"],
    capabilities: { tools: {} },
    _meta: { "io.modelcontextprotocol/serverInfo": { name: "slow", version: "1" } },
    ...uncached,
  }),
  "tools/list": () => ({ tools: Object.keys(tools).map((name) => ({ name, inputSchema: { type: "object" } })), ...uncached }),
  "tools/call": (params) => tools[params.name](params),
};

createInterface(process.stdin).on("close", process.exit).on("line", async (line) => {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined) return;
  const reply = (outcome) => console.log(JSON.stringify({ jsonrpc: "2.0", id, ...outcome }));
  try {
    if (!methods[method]) throw { code: -32601, message: `no method ${method}` };
    reply({ result: { resultType: "complete", ...(await methods[method](params)) } });
  } catch (error) {
    reply({ error });
  }
});
