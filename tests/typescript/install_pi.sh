#!/bin/sh
# Installs the pinned Pi package, with its examples and type declarations, in build/pi. Runs no install script.
set -eu
cd "$(dirname "$0")/../.."
recipe=pi_sandbox/worker/node
cmp -s $recipe/package-lock.json build/pi/installed.json && exit
mkdir -p build/pi
cp $recipe/package.json $recipe/package-lock.json build/pi
cd build/pi
npm ci --ignore-scripts --include=dev --no-audit --no-fund --loglevel=error
cp package-lock.json installed.json
