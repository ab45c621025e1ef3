"""What OpenAI's two APIs have in common."""

from dataclasses import replace

from runyard_shared.wire.messages import Media, ToolCall, ToolDefinition
from runyard_workers.models.bounds import Allowances
from runyard_workers.models.http_adapter import Body, HttpAdapter
from runyard_workers.models.json_text import encode

# `auto` may mean the original size, whose tokens have no bound.
IMAGE_DETAIL = "high"
_ALLOWANCES = Allowances(tools=400, schema=200)


class OpenAIBase(HttpAdapter):
    sdk = "openai"
    key_variable = "OPENAI_API_KEY"
    url_variable = "OPENAI_BASE_URL"
    default_url = "https://api.openai.com/v1"

    def __init__(self, model_id: str, api_key: str | None = None, base_url: str | None = None) -> None:
        super().__init__(model_id, api_key, base_url)
        self.allowances = _ALLOWANCES
        if "gpt-4o-mini" in model_id:
            # It counts an image at 33 times the usual tokens.
            self.allowances = replace(_ALLOWANCES, image=50_000)
        elif "gpt-oss" in model_id or not model_id.startswith(("gpt-", "o1", "o3", "o4")):
            # The chat template of an open model may add a system prompt of its own.
            self.allowances = replace(_ALLOWANCES, request=80, image=17_000)


def function(tool: ToolDefinition) -> Body:
    parameters = {"type": "object", "properties": {}, **tool.input_schema}
    return {"name": tool.name, "description": tool.description, "parameters": parameters}


def arguments_text(call: ToolCall) -> str:
    return encode(call.arguments or {}).decode()


def data_url(media: Media) -> str:
    return f"data:{media.media_type};base64,{media.data}"
