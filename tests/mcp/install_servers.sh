#!/usr/bin/env bash
# Installs MCP's reference servers and its conformance suite into a folder, with no install scripts. Then, with Node 24
# on PATH: PI_SANDBOX_TEST_MCP=FOLDER pytest tests/mcp/test_real_servers.py
set -euo pipefail
folder=${1:?Name a folder outside the repository}
mkdir -p "$folder"
npm install --prefix "$folder" --ignore-scripts --no-audit --no-fund \
  @modelcontextprotocol/conformance@0.1.16 @modelcontextprotocol/server-{everything,filesystem,memory}@2026.8.31
python3 -m venv "$folder/py"
"$folder/py/bin/pip" install -q --only-binary :all: mcp-server-{time,git}==2026.10.19 uv
