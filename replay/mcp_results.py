"""MCP results as they are stored: plain data, with any JSON in their text opened up."""

from collections.abc import Callable
from typing import Any

from evalledger.replay.spelling import parse, spelling_of, spelt

Result = dict[str, Any]

_OF_THE_CONNECTION = ("resultType", "ttlMs", "cacheScope", "_meta")
_PROTOCOLS_OWN = "io.modelcontextprotocol/"


def _opened(block: Result) -> Result:
    if (data := parse(text := block.get("text", ""))) is None:
        return block
    rest = {name: value for name, value in block.items() if name != "text"}
    return rest | {"data": data, "spelling": spelling_of(data, text)}


def _closed(block: Result) -> Result:
    if "spelling" not in block:
        return block
    rest = {name: value for name, value in block.items() if name not in ("data", "spelling")}
    return rest | {"text": spelt(block["data"], block["spelling"])}


def _with_blocks(result: Result, change: Callable[[Result], Result]) -> Result:
    lists = ("content", "contents")
    return result | {name: list(map(change, result[name])) for name in lists if name in result}


def as_stored(sent: Result) -> Result:
    result = {name: value for name, value in sent.items() if name not in _OF_THE_CONNECTION}
    meta = {k: v for k, v in sent.get("_meta", {}).items() if not k.startswith(_PROTOCOLS_OWN)}
    return _with_blocks(result | ({"_meta": meta} if meta else {}), _opened)


def as_sent(stored: Result) -> Result:
    return _with_blocks(stored, _closed)


def text_of(stored: Result) -> str:
    """For a model. A block that is no text, such as an image, is only named."""
    blocks = [block.get("resource", block) for block in as_sent(stored)["content"]]
    if not blocks and "structuredContent" in stored:
        return spelt(stored["structuredContent"], 0)
    return "\n".join(
        block["text"] if "text" in block else f"[{block.get('uri') or block['type']}]"
        for block in blocks
    )
