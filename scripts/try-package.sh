#!/usr/bin/env bash
# Runs turnscope in each way that a user can get it: installed from the tarball, by npx from the tarball and from a git
# URL, and as the bundle copied alone. The git URL gives what is committed.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

checkout=$PWD
version=$(node -p "require('./package.json').version")
scratch=$(mktemp -d)
simulator=
trap '[[ -z $simulator ]] || kill "$simulator"; rm -rf "$scratch"' EXIT

npm pack --silent --pack-destination "$scratch"
cd "$scratch"
tarball=./turnscope-$version.tgz
npm install --global --prefix "$scratch/prefix" --offline --no-audit --no-fund "$tarball"
turnscope=$scratch/prefix/bin/turnscope

"$turnscope" demo --turns 2 --plain | tail -n 3

# A bare path would be taken for a program to run. The cache is new, so that npx reuses no earlier install.
[[ $(npx --yes --offline --cache "$scratch/cache" "file:$tarball" --version) == "$version" ]]
git clone --quiet --bare "$checkout" repository.git
npx --yes --prefer-offline "git+file://$scratch/repository.git" demo --turns 2 --plain | tail -n 1

cp "$turnscope" alone
./alone simulate --port 0 --set speed=1000 >address 2>/dev/null &
simulator=$!
for _ in {1..600}; do [[ -s address ]] || sleep 0.1; done
./alone check --url "$(head -n 1 address)" | tail -n 2
