import os
import sys
from pathlib import Path

from runyard_workers import Runtime

runtime = Runtime()
runtime.add_mcp_server(
    "calc",
    command=[sys.executable, Path(__file__).with_name("mcp_server.py")],
    env={name: os.environ[name] for name in ("TRACES", "API_TOKEN")},
    needs_approval=["add"],
)
