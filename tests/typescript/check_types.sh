#!/bin/sh
# Checks the adapter's JSDoc types against Pi's own declarations, in a copy, so that no node_modules lands in the package.
set -eu
cd "$(dirname "$0")/../.."
tests/typescript/install_pi.sh
rm -f build/pi/*.cjs
cp pi_sandbox/worker/node/*.cjs build/pi
cd build/pi
node_modules/.bin/tsc --noEmit --allowJs --checkJs --strict --noUnusedLocals --skipLibCheck --maxNodeModuleJsDepth 0 \
  --module nodenext --target es2024 --lib es2024 --types node ./*.cjs
