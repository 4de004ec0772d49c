// An agent on the official JavaScript SDK, which does what its message says.
// Usage: node a2a2mcp-agent.mjs (1.0 | 0.3) (JSONRPC | HTTP+JSON | GRPC) (streaming | polling)
// It prints its URL and, under 1.0, the public key that its card is signed with.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import express from "express";

const [dialect, binding, mode] = process.argv.slice(2);
const isLegacy = dialect === "0.3";
const name = isLegacy ? "a2a-js-v03" : "@a2a-js/sdk";
const [core, server, web, rpc] = await Promise.all(["", "/server", "/server/express", "/server/grpc"].map((path) => import(name + path)));

const part = (text) => (isLegacy ? { kind: "text", text } : { text });
const status = (state, text) => ({
  state: isLegacy ? state : `TASK_STATE_${state.toUpperCase().replace("-", "_")}`,
  message: text && { kind: "message", messageId: randomUUID(), role: isLegacy ? "agent" : "ROLE_AGENT", parts: [part(text)] },
});

function createPublisher(bus, taskId, contextId) {
  const publishEvent = (kind, key, type, event) =>
    bus.publish(isLegacy ? { kind, contextId, ...event } : server.AgentEvent[key](core[type].fromJSON({ contextId, ...event })));
  return {
    task: () => publishEvent("task", "task", "Task", { id: taskId, status: status("submitted") }),
    status: (state, text) =>
      publishEvent("status-update", "statusUpdate", "TaskStatusUpdateEvent", { taskId, status: status(state, text), final: state !== "working" }),
    chunk: (text, append) =>
      publishEvent("artifact-update", "artifactUpdate", "TaskArtifactUpdateEvent", { taskId, append, artifact: { artifactId: "a", parts: [part(text)] } }),
  };
}

const waiting = new Map(); // task id -> what cancels it
const executor = {
  async execute({ userMessage, taskId, contextId, task }, bus) {
    const command = userMessage.parts[0].text ?? userMessage.parts[0].content.value;
    const publish = createPublisher(bus, taskId, contextId);
    if (!task) publish.task();
    else if (!isLegacy) bus.publish(server.AgentEvent.task(task)); // its status still has the input request
    if (command === "ask") publish.status("input-required", "Who is it for?");
    else if (command === "fail") publish.status("failed", "Out of stock");
    else if (command === "read") {
      const { file, content } = userMessage.parts[1];
      publish.status("completed", (isLegacy ? Buffer.from(file.bytes, "base64") : Buffer.from(content.value)).toString());
    } else if (command.startsWith("sleep ")) {
      console.log("started");
      publish.status("working", "Sleeping");
      await setTimeout(Number(command.slice("sleep ".length)));
      publish.chunk("Awake", false);
      publish.status("completed");
    } else if (command === "wait") {
      publish.status("working", "Waiting");
      await new Promise((resolve) => waiting.set(taskId, resolve));
      publish.status("canceled");
      console.log("cancelled");
    } else {
      publish.status("working", "Thinking");
      publish.chunk("Hello, ", false);
      publish.chunk(`${command}!`, true);
      publish.status("completed");
    }
    bus.finished();
  },
  async cancelTask(taskId) {
    waiting.get(taskId)?.();
  },
};

const app = express();
const listener = app.listen(0, "127.0.0.1");
await once(listener, "listening");
const origin = `http://127.0.0.1:${listener.address().port}`;
const grpcServer = new grpc.Server();
const grpcPort = await promisify(grpcServer.bindAsync).call(grpcServer, "127.0.0.1:0", grpc.ServerCredentials.createInsecure());
const url = binding === "GRPC" ? `127.0.0.1:${grpcPort}` : `${origin}/a2a`;
let card = {
  name: "JS",
  description: "Greets.",
  version: "1",
  capabilities: { streaming: mode === "streaming", extensions: [] },
  defaultInputModes: ["text/plain"],
  defaultOutputModes: ["text/plain"],
  skills: [{ id: "greet", name: "Greet", description: "Greets.", tags: [] }],
  ...(isLegacy ? { url, protocolVersion: "0.3.0", preferredTransport: binding } : { supportedInterfaces: [{ url, protocolBinding: binding, protocolVersion: "1.0" }] }),
};
let key = "";
if (!isLegacy) {
  const { privateKey, publicKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  card = await core.generateAgentCardSignature(privateKey, { alg: "ES256", kid: "k", typ: "JOSE" })(core.AgentCard.fromJSON(card));
  key = JSON.stringify(publicKey.export({ format: "jwk" }));
}
const requestHandler = new server.DefaultRequestHandler(card, new server.InMemoryTaskStore(), executor);
app.use("/.well-known/agent-card.json", web.agentCardHandler({ agentCardProvider: requestHandler }));
app.use("/a2a", (binding === "HTTP+JSON" ? web.restHandler : web.jsonRpcHandler)({ requestHandler, userBuilder: web.UserBuilder.noAuthentication }));
grpcServer.addService(rpc.A2AService, rpc.grpcService({ requestHandler, userBuilder: rpc.UserBuilder.noAuthentication }));
console.log(origin);
console.log(key);
