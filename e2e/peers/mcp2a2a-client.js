// Uses an agent made of server-everything with the official JavaScript client.
// Usage: node mcp2a2a-client.js URL JSONRPC|HTTP+JSON|GRPC|0.3 PUBLIC_KEY_FILE
import assert from "node:assert/strict";
import { createPublicKey, randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";

const [url, binding, keyFile] = process.argv.slice(2);
const authorization = `Bearer ${process.env.BRIDGE_TOKEN}`;
const fetchImpl = (target, init) => {
  const headers = new Headers(init?.headers);
  headers.set("Authorization", authorization);
  return fetch(target, { ...init, headers });
};

// Each version gives a client, and ways to write its requests and read its responses.
async function current() {
  const sdk = await import("@a2a-js/sdk");
  const { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } = await import("@a2a-js/sdk/client");
  const { GrpcTransportFactory } = await import("@a2a-js/sdk/client/grpc");
  const Transport = { JSONRPC: JsonRpcTransportFactory, "HTTP+JSON": RestTransportFactory, GRPC: GrpcTransportFactory }[binding];
  const addToken = {
    before: async (args) => {
      args.options = { ...args.options, serviceParameters: { ...args.options?.serviceParameters, authorization } };
    },
    after: async () => {},
  };
  const clientConfig = { interceptors: binding === "GRPC" ? [addToken] : [] };
  const client = await new ClientFactory({ transports: [new Transport({ fetchImpl })], clientConfig }).createFromUrl(url);

  const verify = sdk.verifyAgentCardSignature(async () => createPublicKey(readFileSync(keyFile)));
  const card = await (await fetch(`${url}/.well-known/agent-card.json`)).json();
  console.debug = () => {}; // it reports each signature that is not the one for it
  await verify(card);
  await assert.rejects(verify({ ...card, name: "forged" }));

  return {
    client,
    request: (part, taskId, returnImmediately) =>
      sdk.SendMessageRequest.fromJSON({
        message: { messageId: randomUUID(), role: "ROLE_USER", taskId, parts: [part] },
        configuration: { returnImmediately },
      }),
    state: (task) => sdk.TaskState[task.status.state].slice("TASK_STATE_".length).toLowerCase().replace("_", "-"),
    value: (part) => part.content.value,
    unwrap: (event) => event.payload.value,
  };
}

async function old() {
  const { ClientFactory, JsonRpcTransportFactory } = await import("a2a-js-v03/client");
  return {
    client: await new ClientFactory({ transports: [new JsonRpcTransportFactory({ fetchImpl })] }).createFromUrl(url),
    request: (part, taskId, returnImmediately) => ({
      message: { kind: "message", messageId: randomUUID(), role: "user", taskId, parts: [{ kind: Object.keys(part)[0], ...part }] },
      configuration: { blocking: !returnImmediately },
    }),
    state: (task) => task.status.state,
    value: (part) => part.text ?? part.data,
    unwrap: (event) => event,
  };
}

const { client, request, state, value, unwrap } = await (binding === "0.3" ? old() : current());
const output = (task) => task.artifacts[0].parts.map(value);

const card = await client.getAgentCard({ serviceParameters: { authorization } });
assert.ok(card.skills.some((skill) => skill.id === "get-sum"));

const sum = await client.sendMessage(request({ text: "get-sum a=2 b=3" }));
assert.equal(state(sum), "completed");
assert.match(output(await client.getTask({ id: sum.id }))[0], /5/);

const slow = (duration) => ({ data: { tool: "trigger-long-running-operation", arguments: { duration, steps: 2 } } });
const seen = [];
for await (const event of client.sendMessageStream(request(slow(0.2)))) {
  seen.push(unwrap(event).artifact ? "artifact" : state(unwrap(event)));
}
assert.deepEqual(seen, ["working", "working", "working", "artifact", "completed"]);

const asked = await client.sendMessage(request({ text: "trigger-elicitation-request" }));
assert.equal(state(asked), "input-required");
assert.ok(value(asked.status.message.parts[1]).properties.name);
const continued = await client.sendMessage(request({ data: { name: "Ada" } }, asked.id));
assert.equal(state(continued), "completed");
assert.match(output(continued).join(), /Ada/);

const running = await client.sendMessage(request(slow(600), undefined, true));
const watched = [];
for await (const event of client.resubscribeTask({ id: running.id })) {
  if (watched.push(state(unwrap(event))) === 1) {
    assert.equal(state(await client.cancelTask({ id: running.id })), "canceled");
  }
}
assert.deepEqual(watched, ["working", "canceled"]);

await assert.rejects(client.getTask({ id: "nope" }), { name: /TaskNotFound/ });
