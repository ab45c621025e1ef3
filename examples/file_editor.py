"""An agent that edits a file in its scratch, on the advice of an MCP server."""

import sys
from pathlib import Path

from runyard import Client
from runyard_workers import Runtime

DRAFT = "Utilize the blue key in order to open the shed.\n"

runtime = Runtime()
runtime.add_mcp_server(
    "style", command=[sys.executable, Path(__file__).with_name("style_server.py")], idempotent=True
)
runtime.add_agent(
    {
        "id": "editor",
        "provider": "anthropic",
        "model": "claude-sonnet-5-5",
        "systemPrompt": "You are a copy editor. Change only what the style check finds.",
        "toolAccess": ["list_files", "search_files", "read_file", "write_file", "edit_file", "style__*"],
        "costCeilingUsd": 0.25,
    }
)


def main() -> None:
    spec = {
        "prompt": "Bring draft.md into the house style.",
        "agentId": "editor",
        "files": {"draft.md": DRAFT},
    }
    with Client() as yard:
        run = yard.submit(spec)
        result = run.result()
        print(result.text if result.ok else f"The run ended: {result.error or result.kill_reason}")
        for path, content in run.files().items():
            print(f"--- {path}\n{content.decode()}")


if __name__ == "__main__":
    main()
