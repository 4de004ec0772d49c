"""A legacy stdio server on the official Python SDK, with the tools of ../fixture."""

import collections

import anyio
from mcp import types
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.stdio import stdio_server

server = Server("python-fixture")
seen = collections.Counter()
tools = {}


def tool(function):
    tools[function.__name__.rstrip("_")] = function


@tool
async def count(context, n=0, ms=0, text=""):
    try:
        for step in range(n):
            await context.session.send_progress_notification(context.meta.progressToken, step + 1)
        await anyio.sleep(ms / 1000)
    except anyio.get_cancelled_exc_class():
        seen["cancelled"] += 1
        raise
    return text


@tool
async def ask(context, n=1, text=""):
    schema = {"type": "object", "properties": {"answer": {"type": "string"}}}
    return " ".join([(await context.session.elicit(text, schema)).content["answer"] for _ in range(n)])


@tool
async def sample(context, text):
    message = types.SamplingMessage(role="user", content=types.TextContent(type="text", text=text))
    return (await context.session.create_message([message], max_tokens=9)).content.text


@tool
async def roots(context):
    return str((await context.session.list_roots()).roots[0].uri)


@tool
async def change(context):
    await context.session.send_tool_list_changed()
    await context.session.send_resource_updated("test://doc")
    return "changed"


@tool
async def seen_(context, text):
    return str(seen[text])


@server.list_tools()
async def list_tools():
    return [types.Tool(name=name, inputSchema={"type": "object"}) for name in tools]


@server.call_tool()
async def call_tool(name, arguments):
    return [types.TextContent(type="text", text=await tools[name](server.request_context, **arguments))]


@server.subscribe_resource()
async def subscribe(uri):
    pass


async def main():
    options = server.create_initialization_options(NotificationOptions(tools_changed=True))
    options.capabilities.resources = types.ResourcesCapability(subscribe=True)
    async with stdio_server() as streams:
        await server.run(*streams, options)


anyio.run(main)
