"""Telling a model call from any other HTTP request."""

import json
import os
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from evalledger.models.hosts import provider_at


class Asked(NamedTuple):
    model: str  # Empty where the request leaves it to the provider.
    host: str  # With its port, unless that is the scheme's own.
    stream: bool
    api: str = "chat"  # The format of the reply: an `api` of _ROUTES.


class _Route(NamedTuple):
    api: str
    path: str  # How it ends.
    fields: str = ""  # The body has one of these.
    needs_model: bool = True


_IN_GOOGLE = r"/(models|tunedModels|endpoints)/(?P<model>[^/]+):"
_IN_BEDROCK = r"/model/(?P<model>.+)/"
_ROUTES = [
    _Route("chat", "/chat/completions", "messages"),
    _Route("chat", "/completions", "prompt"),
    _Route("responses", "/responses(/compact)?", "model input prompt", needs_model=False),
    _Route("messages", "/messages", "messages"),
    _Route("free", "/messages/count_tokens", "messages"),
    _Route("free", "/responses/input_tokens", needs_model=False),
    _Route("free", "/moderations", "input", needs_model=False),
    _Route("free", _IN_GOOGLE + "countTokens"),
    _Route("free", "/models/count-tokens:rawPredict"),
    _Route("free", _IN_BEDROCK + "count-tokens"),
    _Route("ollama", "/api/(chat|generate|embed|embeddings)", "messages prompt input"),
    _Route("embeddings", "/embeddings", "input"),
    _Route("embeddings", "/rerank", "documents"),
    _Route("gemini", _IN_GOOGLE + "(generateContent|(?P<stream>streamGenerateContent))"),
    _Route("gemini", _IN_GOOGLE + "(embedContent|batchEmbedContents)"),
    _Route("hosted", _IN_GOOGLE + "(rawPredict|(?P<stream>streamRawPredict))"),
    _Route("converse", _IN_BEDROCK + "converse(?P<stream>-stream)?"),
    _Route("hosted", _IN_BEDROCK + "invoke(?P<stream>-with-response-stream)?"),
    _Route("media", "/(?P<kind>images/(generations|edits|variations))"),
    _Route("media", "/(?P<kind>audio/(speech|transcriptions|translations))"),
    _Route("media", _IN_GOOGLE + "predict"),
    _Route("cohere", "/v[12]/(chat|embed)", "message messages texts inputs images"),
]
_FORM_FIELD = re.compile(rb'; name="(model|stream)"\r\n(?:.+\r\n)*?\r\n([ -~]+)\r\n')
_DEPLOYMENT = re.compile(r"/openai/deployments/([^/]+)/")


def _route(path: str) -> tuple[_Route, dict[str, str | None]] | None:
    for route in _ROUTES:
        if found := re.search(f"{route.path}/?$", path):
            return route, found.groupdict()
    return None


def is_model_path(path: str) -> bool:
    return _route(path) is not None


def is_from_sdk(headers: Mapping[str, str]) -> bool:
    agent = headers.get("user-agent", "")
    return (
        any(name.startswith("x-stainless-") for name in headers)
        or agent.startswith("litellm/")
        or (agent != "" and agent == os.environ.get("LITELLM_USER_AGENT"))
    )


def _fields(body: bytes) -> dict[str, Any] | None:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        return None
    return fields if isinstance(fields, dict) else None


def _form_fields(body: bytes) -> dict[str, Any]:
    """Of an upload. There are none where its client has yet to read the files."""
    found = {name.decode(): value.decode() for name, value in _FORM_FIELD.findall(body)}
    return found | {"stream": found.get("stream") == "true"}


def model_request(
    method: str,
    url: str,
    headers: Mapping[str, str],
    body: bytes,
    model_hosts: Collection[str] = (),
) -> Asked | None:
    """What the request asks of a model; None if it is not a model call."""
    if method.upper() != "POST":
        return None
    try:
        parts = urlsplit(url)
        usual_port = 443 if parts.scheme == "https" else 80
        name, port = parts.hostname or "", parts.port or usual_port
    except ValueError:
        return None
    name = f"[{name}]" if ":" in name else name
    host = name if port == usual_port else f"{name}:{port}"
    listed = any(entry.lower() in (name, f"{name}:{port}") for entry in model_hosts)
    if not (listed or provider_at(host) or is_from_sdk(headers)):
        return None
    # Stainless also generates the SDKs of shops and SMS services, so the body must fit too.
    if (found := _route(parts.path)) is None:
        return None
    route, in_path = found
    is_upload = route.api == "media" and headers.get("content-type", "").startswith("multipart/")
    fields = _form_fields(body) if is_upload else _fields(body)
    if fields is None or (route.fields and fields.keys().isdisjoint(route.fields.split())):
        return None
    deployment = _DEPLOYMENT.search(parts.path)
    model = unquote(deployment[1] if deployment else in_path.get("model") or "")
    if not model and isinstance(fields.get("model"), str):
        model = fields["model"]
    model = model or in_path.get("kind") or ""
    # A server with one model needs no name for it.
    if not model and route.needs_model and not listed:
        return None
    api = route.api
    if api == "hosted":  # Vertex and Bedrock pass on the format of the model's maker.
        api = "messages" if "anthropic_version" in fields else "chat"
    by_default = api == "ollama" and "embed" not in parts.path
    return Asked(model, host, bool(in_path.get("stream") or fields.get("stream", by_default)), api)


def with_usage(asked: Asked, body: bytes) -> bytes | None:
    """The body that makes a streamed chat report its usage; None if `body` should go as it is."""
    if not asked.stream or asked.api != "chat":
        return None
    # Mistral rejects the option and reports usage anyway. Bedrock signs the body.
    if provider_at(asked.host) in ("mistral", "codestral", "bedrock", "bedrock_mantle"):
        return None
    if (fields := _fields(body)) is None:
        return None
    options = fields.get("stream_options") or {}
    if not isinstance(options, dict) or options.get("include_usage"):
        return None
    fields["stream_options"] = options | {"include_usage": True}
    return json.dumps(fields, separators=(",", ":")).encode()
