// The official TypeScript client, given an endpoint, a redirect URL and perhaps the
// URL of its metadata document. It prints the authorization URL, reads the URL that
// the browser returns to, and prints the result of a call made after a refresh.
import { once } from "node:events";
import { createInterface } from "node:readline";
import { Client, StreamableHTTPClientTransport, UnauthorizedError } from "@modelcontextprotocol/client";

const [endpoint, redirectUrl, clientMetadataUrl] = process.argv.slice(2);
const stored = {};
const authProvider = {
  redirectUrl,
  clientMetadataUrl: clientMetadataUrl || undefined,
  clientMetadata: { client_name: "TypeScript host", redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
  redirectToAuthorization: (url) => console.log(url.href),
};
for (const name of ["clientInformation", "tokens", "codeVerifier", "discoveryState"]) {
  authProvider[name] = () => stored[name];
  authProvider["save" + name[0].toUpperCase() + name.slice(1)] = (value) => void (stored[name] = value);
}
const newClient = () => new Client({ name: "host", version: "1" });
const newTransport = () => new StreamableHTTPClientTransport(new URL(endpoint), { authProvider });

const unauthorized = newTransport();
await newClient().connect(unauthorized).catch((error) => {
  if (!(error instanceof UnauthorizedError)) throw error;
});
const lines = createInterface({ input: process.stdin });
const [callback] = await once(lines, "line");
lines.close();
await unauthorized.finishAuth(new URL(callback).searchParams);

const client = newClient();
await client.connect(newTransport());
const { refresh_token } = stored.tokens;
stored.tokens = { ...stored.tokens, access_token: "expired" };
const result = await client.callTool({ name: "echo", arguments: { text: "hi" } });
console.log(result.content[0].text, stored.tokens.refresh_token === refresh_token ? "not rotated" : "rotated");
await client.close();
