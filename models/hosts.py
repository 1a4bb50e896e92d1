"""Which provider is behind a host, by the name that litellm's price table gives it."""

import re
from functools import lru_cache

_HOSTS = {
    "anthropic": r"api\.anthropic\.com",
    "azure": r"[\w-]+\.(openai|cognitiveservices)\.azure\.com",
    "azure_ai": r"[\w.-]+\.(services|models|inference)\.ai\.azure\.com",
    "baseten": r"inference\.baseten\.co",
    "bedrock": r"bedrock-runtime(-fips)?\.[\w-]+\.amazonaws\.com",
    "bedrock_mantle": r"bedrock-mantle\.[\w-]+\.api\.aws",
    "cerebras": r"api\.cerebras\.ai",
    "codestral": r"codestral\.mistral\.ai",
    "cohere": r"api\.cohere\.(ai|com)",
    "dashscope": r"dashscope(-intl)?\.aliyuncs\.com",
    "deepinfra": r"api\.deepinfra\.com",
    "deepseek": r"api\.deepseek\.com",
    "fireworks_ai": r"api\.fireworks\.ai",
    "gemini": r"generativelanguage\.googleapis\.com",
    "groq": r"api\.groq\.com",
    "huggingface": r"router\.huggingface\.co",
    "jina_ai": r"api\.jina\.ai",
    "minimax": r"api\.minimax\.io",
    "mistral": r"api\.mistral\.ai",
    "moonshot": r"api\.moonshot\.ai",
    "nebius": r"api\.(studio|tokenfactory)\.nebius\.(ai|com)",
    "novita": r"api\.novita\.ai",
    "nvidia_nim": r"integrate\.api\.nvidia\.com",
    "ollama": r"(localhost|127\.0\.0\.1):11434",
    "ollama_cloud": r"ollama\.com",
    "openai": r"(\w+\.)?api\.openai\.com",
    "openrouter": r"openrouter\.ai",
    "perplexity": r"api\.perplexity\.ai",
    "sambanova": r"api\.sambanova\.ai",
    "together_ai": r"api\.together\.(ai|xyz)",
    "vercel_ai_gateway": r"ai-gateway\.vercel\.sh",
    "vertex_ai": r"([\w-]+-)?aiplatform(\.\w+\.rep)?\.googleapis\.com",
    "voyage": r"api\.voyageai\.com",
    "xai": r"([\w-]+\.)?api\.x\.ai",
    "zai": r"api\.z\.ai",
}


@lru_cache(256)
def provider_at(host: str) -> str | None:
    return next((name for name, pattern in _HOSTS.items() if re.fullmatch(pattern, host)), None)
