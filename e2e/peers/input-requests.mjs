// Calls the fixture's tools with the official TypeScript client, in the era
// given after the URL, and prints the revision and each result.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const [url, era] = process.argv.slice(2);
const client = new Client(
  { name: "inputRequests", version: "1" },
  {
    capabilities: { elicitation: { form: {} }, sampling: {}, roots: {} },
    versionNegotiation: { mode: era === "modern" ? { pin: "2026-07-28" } : "legacy" },
  },
);
client.setRequestHandler("elicitation/create", ({ params }) => ({ action: "accept", content: { answer: `re:${params.message}` } }));
client.setRequestHandler("sampling/createMessage", ({ params }) => ({ model: "echo", role: "assistant", content: [params.messages[0].content].flat()[0] }));
client.setRequestHandler("roots/list", () => ({ roots: [{ uri: "file:///project" }] }));
await client.connect(new StreamableHTTPClientTransport(new URL(url)));

console.log(client.getNegotiatedProtocolVersion());
await client.listTools();
for (const [name, args] of [["ask", { n: 2, text: "q" }], ["sample", { text: "hello" }], ["roots", {}]]) {
  console.log((await client.callTool({ name, arguments: args })).content[0].text);
}
await client.close();
