"""An MCP server with a house style, for file_editor.py."""

import re

from mcp.server import MCPServer

PLAINER = {"utilize": "use", "in order to": "to", "leverage": "use", "prior to": "before"}

server = MCPServer("style")


@server.tool()
def check(text: str) -> str:
    """List the phrases in a text that break the house style, each with its replacement."""
    found = [phrase for phrase in PLAINER if re.search(rf"\b{phrase}\b", text, re.IGNORECASE)]
    return "\n".join(f"{phrase} -> {PLAINER[phrase]}" for phrase in found) or "The text is fine."


if __name__ == "__main__":
    server.run()
