// Calls "count" with the official TypeScript client, through a relay that cuts
// connections, and prints the steps that it saw and the result.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const reconnectionOptions = { initialReconnectionDelay: 10, maxReconnectionDelay: 100, reconnectionDelayGrowFactor: 1.5, maxRetries: 5 };
const client = new Client({ name: "resume", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(process.argv[2]), { reconnectionOptions }));
const steps = [];
const result = await client.callTool({ name: "count", arguments: { n: Number(process.argv[3]), ms: 500, text: "done" } }, undefined, {
  onprogress: ({ progress }) => steps.push(progress),
});
console.log(steps.join(" "), result.content[0].text);
await client.close();
