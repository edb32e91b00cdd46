#!/usr/bin/env bash
# Installs Understudy as a user would, from a built wheel and from a git URL, and runs it outside
# the checkout. An editable install hides files that the wheel leaves out. It tests the last commit.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
started=()
trap 'kill ${started[@]+"${started[@]}"} 2>/dev/null || true; wait; rm -rf "$work"' EXIT
unset PYTHONPATH "${!UNDERSTUDY_@}" "${!OPENROUTER_@}" "${!POSTHOG_@}"

fail() {
  echo "packaging: $*" >&2
  exit 1
}

# Prints the first URL on the line that begins with $2, once file $1 has one.
url_in() {
  for _ in $(seq 600); do
    grep "^$2" "$1" | grep -m1 -o 'http://[0-9.:]*' && return
    sleep 0.1
  done
  fail "no line begins with '$2' in: $(cat "$1")"
}

get() {
  curl --silent --show-error --fail --noproxy '*' --max-time 30 "$@"
}

check_wheel() {
  local listed=$work/wheel.txt
  python3 -c 'import sys, zipfile; print(*zipfile.ZipFile(sys.argv[1]).namelist(), sep="\n")' "$1" |
    sort >"$listed"
  git -C "$work/source" ls-files policies evaluation gateway | sed 's|^|understudy/|' | sort |
    diff - <(grep -v '^understudy_gateway-[^/]*\.dist-info/' "$listed") ||
    fail "the wheel should hold the three packages, whole, under understudy/, and nothing else"
  for wanted in 'migrations/versions/0001_' 'examples/starter.yaml' '\.html' '\.css' '\.js$'; do
    grep -q "$wanted" "$listed" || fail "the wheel has nothing like $wanted"
  done
}

# Installs $2 in a new environment named $1, and uses it from an empty folder.
try() {
  local understudy=$work/$1/bin/understudy simulator gateway admin
  echo "packaging: from the $1"
  python3 -m venv "$work/$1"
  "$work/$1/bin/pip" install --quiet --constraint "$work/source/constraints.txt" "$2"
  mkdir "$work/$1-project"
  cd "$work/$1-project"

  # A user's own packages of these names live beside ours, with or without an __init__.py.
  mkdir evaluation gateway policies
  echo 'OWN = True' | tee evaluation/store.py gateway/__init__.py policies/answers.py >/dev/null
  "$work/$1/bin/python" -c '
import evaluation.store, gateway, policies.answers, understudy.gateway.cli.main
assert evaluation.store.OWN and gateway.OWN and policies.answers.OWN'

  "$understudy" demo >demo.log 2>&1 || fail "demo failed: $(cat demo.log)"
  "$understudy" init --policy starter.yaml
  "$understudy" check --policy starter.yaml

  touch simulate.log serve.log
  "$understudy" simulate --port 0 >simulate.log 2>&1 &
  started=($!)
  simulator=$(url_in simulate.log Simulated)
  "$understudy" init --simulated --policy simulated.yaml
  sed "s|http://127.0.0.1:8081|$simulator|" simulated.yaml >understudy.yaml
  grep -q "base_url: $simulator/" understudy.yaml || fail "the policy does not use the simulator"

  OPENROUTER_API_KEY=simulated "$understudy" serve --port 0 --admin-port 0 >serve.log 2>&1 &
  started+=($!)
  gateway=$(url_in serve.log "Base URL")
  admin=$(url_in serve.log Metrics)
  get --retry 10 --output /dev/null "$gateway/readyz"
  get --header "Authorization: Bearer simulated" --output answer.json \
    --data '{"model": "default", "messages": [{"role": "user", "content": "Hello"}]}' \
    "$gateway/api/v1/chat/completions"
  grep -q '"choices"' answer.json || fail "no answer: $(cat answer.json)"
  # One scored pair shows that the sanitizer and the evaluator found their files too.
  for _ in $(seq 300); do
    get --output metrics.txt "$admin/metrics"
    grep -q '^understudy_shadow_pairs_total.* 1' metrics.txt && break
    sleep 0.2
  done
  grep -q '^understudy_shadow_pairs_total.* 1' metrics.txt || fail "no pair: $(cat serve.log)"

  kill "${started[@]}"
  wait "${started[1]}" || fail "serve did not stop cleanly: $(cat serve.log)"
  started=()
}

git clone --quiet "$root" "$work/source"
python3 -m pip wheel --quiet --no-deps --wheel-dir "$work/dist" "$work/source"
wheel=$(echo "$work"/dist/*.whl)
check_wheel "$wheel"
try wheel "$wheel"
try git-url "git+file://$work/source"
echo "packaging: passed"
