// A legacy stdio server with an MCP App, for clients that declare that extension, and one skill.
import { createHash } from "node:crypto";
import { RESOURCE_MIME_TYPE, getUiCapability, registerAppResource, registerAppTool } from "@modelcontextprotocol/ext-apps/server";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { ErrorCode, McpError } from "@modelcontextprotocol/sdk/types.js";

const name = process.argv[2];
const server = new McpServer({ name, version: "1" }, {
  capabilities: { extensions: { "io.modelcontextprotocol/skills": { directoryRead: true } } },
});

const viewURI = "ui://widget/view.html";
const describe = (tool) => () => {
  const mode = getUiCapability(server.server.getClientCapabilities()) ? "app" : "text";
  return { content: [{ type: "text", text: `${name} ${tool} as ${mode}` }] };
};
registerAppTool(server, "show", { _meta: { ui: { resourceUri: viewURI } } }, describe("show"));
registerAppTool(server, `refresh_${name}`, { _meta: { ui: { resourceUri: viewURI, visibility: ["app"] } } }, describe("refresh"));
registerAppResource(server, "view", viewURI, {}, () => ({ contents: [{ uri: viewURI, mimeType: RESOURCE_MIME_TYPE, text: `<p>${name}</p>` }] }));

const root = `skill://${name}`;
const frontmatter = { name, description: `How to use ${name}` };
const files = {
  [`${root}/SKILL.md`]: `---\nname: ${name}\ndescription: ${frontmatter.description}\n---\nCall show.\n`,
  [`${root}/references/notes.md`]: "Notes.\n",
};
for (const [uri, text] of Object.entries(files)) {
  const metadata = { description: frontmatter.description, mimeType: "text/markdown" };
  server.registerResource(uri.endsWith("SKILL.md") ? name : "notes", uri, metadata, () => ({ contents: [{ uri, mimeType: "text/markdown", text }] }));
}
const skill = {
  uri: `${root}/SKILL.md`,
  frontmatter,
  resources: Object.entries(files).map(([uri, text]) => ({ uri, size: text.length, digest: `sha256:${createHash("sha256").update(text).digest("hex")}` })),
};
const directories = {
  [root]: [{ uri: skill.uri, name, mimeType: "text/markdown" }, { uri: `${root}/references`, name: "references", mimeType: "inode/directory" }],
  [`${root}/references`]: [{ uri: `${root}/references/notes.md`, name: "notes", mimeType: "text/markdown" }],
};
const handlers = {
  "skills/list": () => ({ skills: [skill] }),
  "skills/get": (uri) => uri === skill.uri && { skill },
  "resources/directory/read": (uri) => directories[uri] && { resources: directories[uri] },
};
server.server.fallbackRequestHandler = async ({ method, params }) => {
  if (!handlers[method]) throw new McpError(ErrorCode.MethodNotFound, method);
  const result = handlers[method](params?.uri);
  if (!result) throw new McpError(ErrorCode.InvalidParams, `unknown uri ${params?.uri}`);
  return result;
};
await server.connect(new StdioServerTransport());
