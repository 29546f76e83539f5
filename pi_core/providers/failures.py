"""Reads what a server says went wrong, and decides whether to try again or to compact."""

import math
import re
import time
from typing import Any

from pi_core import jsontext
from pi_core.model import ProviderError

# The wordings of Anthropic, OpenAI, Gemini, Groq, xAI, Mistral, OpenRouter, vLLM, llama.cpp, Ollama and LM Studio.
_OVERFLOW = (
    r"(prompt|input) (is )?too (long|large)|request_too_large|too many (input )?tokens|token limit"
    r"|(exceed|greater than|longer than|too large).{0,60}(context|maximum (number of tokens|allowed input|model len))"
    r"|context.{0,30}exceed|maximum (context|prompt) length|reduce the length of the (messages|prompt)"
    r"|range of input length|configured context size|prompt exceeds max length|decoded body exceeds"
)
_THROTTLED = r"rate.?limit|too many requests|throttl|per min|deadline"
# Groq and others check a tool call themselves, and answer as if the request were at fault.
_BAD_CALL = (
    r"tool_use_failed|failed to (call a function|parse tool call)|tool call validation failed|error parsing tool call"
)
_UNPAID = r"insufficient.(quota|balance|credit)|credit balance|out of budget|billing_(error|hard_limit)|usagelimiterror"
_PERMANENT = (
    r"invalid_(request|prompt|api_key)|authentication|permission|not_found|content_(policy|filter)|validationexc"
)
# Why a reply ended, in lower case, in the words of all the APIs and of the servers that imitate them.
_COMPLETE = (
    "stop end end_turn stop_sequence pause_turn complete completed eos eos_token "
    "tool_calls tool_call tool_use function_call"
)
_AT_LIMIT = "length max_tokens max_output_tokens model_length continuation"
_FILTERED = r"filter|refusal|sensitive|safety|recitation|blocklist|prohibited|spii|guardrail|model_armor"
_ADVICE = {
    402: "Add credit to the account, or choose another model.",
    403: "Check that the key may use this model, from this place.",
    404: "Check the model id and the provider's baseUrl.",
}


def failure(
    error: Any,
    status: int | None = None,
    retry_after: str | None = None,
    advice: str = "",
    key_advice: str = "Check the API key.",
) -> ProviderError:
    """`error` is the server's text or JSON. `status` is None when it came inside a stream."""
    message, code = read_error(error)
    words = f"{message[:4000]} {code}".lower()
    if status is None and (number := re.search(r"\b[45]\d\d\b", code)):
        status = int(number[0])
    throttled = status == 429 or re.search(_THROTTLED, words)
    # Groq answers 413 to a request above the tokens that the plan allows in a minute.
    overflow = not throttled and (status == 413 or bool(re.search(_OVERFLOW, words)))
    passing = not re.search(_PERMANENT, words) if status is None else status in (408, 409, 429) or status >= 500
    passing = passing or (status == 413 and not overflow) or bool(re.search(_BAD_CALL, words))
    advice = advice or (key_advice if status == 401 or "api key not valid" in words else _ADVICE.get(status or 0, ""))
    # Google says when to try again in the body.
    if not retry_after and (delay := re.search(r'"retryDelay": ?"([\d.]+)s"', error if isinstance(error, str) else "")):
        retry_after = delay[1]
    if status and 300 <= status < 400:
        advice = "Redirects are not followed: set the provider's baseUrl to the new address."
    cause = message or code or "(no explanation)"
    return ProviderError(
        " ".join(str(part) for part in (status, cause + "." * bool(advice and cause[-1].isalnum()), advice) if part),
        retryable=passing and not overflow and not re.search(_UNPAID, words),
        retry_after=_seconds(retry_after) if retry_after else None,
        overflow=overflow,
    )


def cut_short(reason: str, *, empty: bool) -> bool:
    """Whether a reply ended at its limit. Raises ProviderError for any reason that is not known to be good."""
    word = reason.lower()
    if word in _COMPLETE.split():
        return False
    if word in _AT_LIMIT.split() or (word == "model_context_window_exceeded" and not empty):
        return True
    if re.search(_FILTERED, word):
        raise declined(reason)
    raise failure(f"The provider stopped the reply: {reason}")


def declined(reason: str) -> ProviderError:
    return ProviderError(
        f"The model declined to answer, or the provider's content filter stopped it ({reason}). "
        "Reword the request, or choose another model."
    )


def ended_early(advice: str = "") -> ProviderError:
    return ProviderError(f"The server ended the stream before the reply was complete.{advice}", retryable=True)


def read_error(error: Any) -> tuple[str, str]:
    """The message, and any codes that came with it."""
    if isinstance(error, str):
        try:
            error = jsontext.loads(error)
        except ValueError:
            return error.strip(), ""
    if isinstance(error, list) and error:
        error = error[0]
    if not isinstance(error, dict):
        return str(error), ""
    if isinstance(error.get("error"), dict):
        error = error["error"]
    message = error.get("message") or error.get("Message") or error.get("error") or error.get("detail") or error
    # OpenRouter passes on the real cause here.
    if isinstance(metadata := error.get("metadata"), dict) and metadata.get("raw"):
        message = f"{message}: {metadata['raw']}"
    return str(message), " ".join(str(error[key]) for key in ("type", "code", "status") if error.get(key))


def _seconds(retry_after: str) -> float | None:
    try:
        seconds = float(retry_after)
    except ValueError:
        from email.utils import mktime_tz, parsedate_tz

        try:
            date = parsedate_tz(retry_after)
            seconds = mktime_tz(date) - time.time() if date else math.nan
        except (ValueError, OverflowError):
            return None
    return max(0.0, seconds) if math.isfinite(seconds) else None
