// Calls a slow skill with the official TypeScript client, follows the result's
// instructions as a model would, and prints the first block of each result.
// Usage: node slow-skill-host.mjs SKILL_MS (TIMEOUT_MS | default) BRIDGE a2a2mcp URL [FLAG...]
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const [duration, timeout, command, ...args] = process.argv.slice(2);
const options = timeout === "default" ? {} : { timeout: Number(timeout) };

async function connect(args) {
  const client = new Client({ name: "slow-skill", version: "1" });
  await client.connect(new StdioClientTransport({ command, args, env: process.env }));
  while ((await client.listTools()).tools.length === 0) await sleep(10); // the card may be late
  return client;
}

const callSkill = (client, input, options) => client.callTool({ name: "js_greet", arguments: input }, undefined, options);

const client = await connect(args);
for (let input = { message: `sleep ${duration}` }; input; ) {
  const { content, isError } = await callSkill(client, input, options);
  if (isError) throw new Error(JSON.stringify(content));
  console.log(content[0].text);
  const task = content.at(-1).text.match(/ task: (\S+)$/)?.[1];
  input = task && { message: "", task };
}
await client.close();

// Without the flags, this call is not detached before its cancellation arrives.
const cancellingClient = await connect(args.slice(0, 2));
const abort = new AbortController();
await callSkill(cancellingClient, { message: "wait" }, { signal: abort.signal, onprogress: () => abort.abort() }).catch(() => {});
await cancellingClient.close();
