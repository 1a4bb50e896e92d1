"""Loopback servers that stand in for a service and a model. They do as little as they can."""

import asyncio
import json
import re
import threading
from contextlib import contextmanager, suppress

HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n"


@contextmanager
def serving(answer, latency_s=0):
    """Yield the address at which a POST gets `answer(body)` as JSON."""

    async def handle(reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while head := await reader.readuntil(b"\r\n\r\n"):
                length = int(re.search(rb"(?i)content-length: *(\d+)", head)[1])
                body = json.dumps(answer(await reader.readexactly(length))).encode()
                await asyncio.sleep(latency_s)
                writer.write(HEAD % len(body) + body)
        writer.close()

    loop = asyncio.new_event_loop()
    server = loop.run_until_complete(asyncio.start_server(handle, "127.0.0.1", 0, backlog=1024))
    (thread := threading.Thread(target=loop.run_forever)).start()
    try:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(server.close)
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def chat_reply(workload, request):
    """The workload's next turn, as OpenAI's chat completion."""
    task, step = int(re.search(rb"Ticket (\d+)", request)[1]), request.count(b'"tool_call_id"')
    message, reason = {"role": "assistant", "content": workload.answer(task, 1)}, "stop"
    if step < workload.CALLS:
        function = {"name": "lookup", "arguments": json.dumps(workload.tool_args(task, 1, step))}
        call = {"id": f"call-{step}", "type": "function", "function": function}
        message, reason = {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
    return {
        "id": f"chat-{task}-{step}",
        "object": "chat.completion",
        "created": 0,
        "model": "scripted",
        "choices": [{"index": 0, "message": message, "finish_reason": reason}],
        "usage": {"prompt_tokens": 2000, "completion_tokens": 30, "total_tokens": 2030},
    }
