"""Pi's `compat` switches: the ways in which a server departs from the API that it speaks."""

from typing import Any, TypedDict


class Compat(TypedDict, total=False):
    # Several APIs
    supportsDeveloperRole: bool
    supportsStrictMode: bool
    supportsLongCacheRetention: bool
    promptCacheKeyMode: str
    sendSessionAffinityHeaders: bool
    sessionAffinityFormat: str
    # Chat Completions
    supportsStore: bool
    supportsReasoningEffort: bool
    supportsUsageInStreaming: bool
    supportsFinishReason: bool
    maxTokensField: str
    requiresToolResultName: bool
    requiresAssistantAfterToolResult: bool
    requiresToolsWithToolHistory: bool
    requiresNonNullAssistantContent: bool
    requiresThinkingAsText: bool
    requiresReasoningContentOnAssistantMessages: bool
    thinkingFormat: str
    chatTemplateKwargs: dict[str, Any]
    chatTemplateArgs: dict[str, Any]
    supportsThinkingTokenBudget: bool
    thinkingTokenBudgetField: str
    zaiToolStream: bool
    vllmPriority: int
    cacheControlFormat: str
    openRouterRouting: dict[str, Any]
    vercelGatewayRouting: dict[str, Any]
    # Responses
    supportsMaxOutputTokens: bool
    supportsExplicitPromptCacheMode: bool
    # Messages
    forceAdaptiveThinking: bool
    supportsMidConvoEffort: bool
    allowEmptySignature: bool
    supportsCacheControlOnTools: bool
    supportsEagerToolInputStreaming: bool
    # Gemini
    thinkingConfig: str
    requiresToolCallId: bool
    # Bedrock
    supportsReasoningReplay: bool
    # Not Pi's: they stand in for AWS_REGION and AZURE_OPENAI_DEPLOYMENT_NAME_MAP for one provider or model.
    region: str
    deploymentName: str


_OLD_LIMIT: Compat = {"maxTokensField": "max_tokens"}
_NO_EFFORT: Compat = {"supportsReasoningEffort": False}
_SHORT_CACHE: Compat = {"supportsLongCacheRetention": False}
# Providers' names, parts of their addresses, and what they need in Chat Completions.
_SERVERS: tuple[tuple[str, str, Compat], ...] = (
    (
        "openai",
        "api.openai.com",
        {"supportsStore": True, "supportsDeveloperRole": True, "promptCacheKeyMode": "enabled"},
    ),
    (
        "deepseek",
        "deepseek.com",
        _OLD_LIMIT | {"thinkingFormat": "deepseek", "requiresReasoningContentOnAssistantMessages": True},
    ),
    (
        "openrouter",
        "openrouter.ai",
        {"thinkingFormat": "openrouter", "sendSessionAffinityHeaders": True, "sessionAffinityFormat": "openrouter"},
    ),
    ("zai zai-coding-cn", "api.z.ai open.bigmodel.cn", _OLD_LIMIT | _NO_EFFORT | {"thinkingFormat": "zai"}),
    ("together", "api.together.", _OLD_LIMIT | _NO_EFFORT | _SHORT_CACHE | {"thinkingFormat": "together"}),
    ("ant-ling", "api.ant-ling.com", _OLD_LIMIT | _NO_EFFORT | _SHORT_CACHE | {"thinkingFormat": "deepseek"}),
    ("moonshotai moonshotai-cn", "api.moonshot.", _OLD_LIMIT | _NO_EFFORT),
    ("nvidia", "integrate.api.nvidia.com", _OLD_LIMIT | _NO_EFFORT | _SHORT_CACHE),
    ("cloudflare-ai-gateway", "gateway.ai.cloudflare.com", _OLD_LIMIT | _NO_EFFORT | _SHORT_CACHE),
    ("cloudflare-workers-ai", "api.cloudflare.com", _SHORT_CACHE),
    ("xai", "api.x.ai", _NO_EFFORT),
    (
        "mistral",
        "api.mistral.ai",
        _OLD_LIMIT | _SHORT_CACHE | {"requiresToolResultName": True, "supportsUsageInStreaming": False},
    ),
    ("ollama", "chutes.ai", _OLD_LIMIT),
)


def detected_compat(provider: str, base_url: str, model_id: str) -> Compat:
    """What a well-known server needs. Any other gets only the fields that every server accepts."""
    for names, addresses, compat in _SERVERS:
        if provider in names.split() or any(address in base_url.lower() for address in addresses.split()):
            if names == "openrouter" and model_id.startswith("anthropic/"):
                return compat | {"cacheControlFormat": "anthropic"}
            return compat
    return {}
