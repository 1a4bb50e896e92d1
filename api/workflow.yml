#if cache
# Written by `evalledger init --workflow`. The ledger travels in the Actions cache.
#end
#if bucket
# Written by `evalledger init --workflow`. Each job starts empty, and shares runs through the bucket.
#end
# It runs tools live where nothing is recorded, so an agent that writes needs an environment=.
name: evals

on:
  push:
  pull_request:
    types: [opened, reopened, synchronize, labeled]
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash
    working-directory: "PROJECT"

env:
  # Your model's key, and whatever your live tools need.
  OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
  ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
#if cache
  LEDGER: "PROJECT/.evalledger"
  EVALLEDGER_REMOTE: ""
#end
#if bucket
  EVALLEDGER_REMOTE: "s3://BUCKET"
  # A fork's pull request gets no secrets. To gate those too, uncounted, put a key that can only
  # list and read in place of the two fallbacks. Whoever sees this file can then read every run.
  AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID || 'READ_ONLY_KEY_ID' }}
  AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY || 'READ_ONLY_SECRET' }}
  AWS_DEFAULT_REGION: us-east-1
  # AWS_ENDPOINT_URL: https://s3.example.com
#end

jobs:
  smoke:
    if: github.event_name == 'push' && github.ref_name != github.event.repository.default_branch
    runs-on: ubuntu-latest
    steps:
      - SET_UP
#if cache
      - uses: actions/cache/restore@v4
        with:
          path: ${{ env.LEDGER }}
          key: ledger-main-
#end
      - name: Must-pass tasks, on replayed tools
        run: evalledger ci --tier smoke

  gate:
    if: github.event_name == 'pull_request'
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
    concurrency: evals-${{ github.event.number }}
    env:
      # Whoever adds one of these labels is recorded, with the pull request as the reason.
      ACCEPT: ${{ github.event.label.name == 'evals-accept' && github.event.pull_request.html_url || '' }}
      OVERRIDE: ${{ github.event.label.name == 'evals-override' && github.event.pull_request.html_url || '' }}
      BASE: ${{ github.event.pull_request.base.sha }}
#if cache
      KEY: ledger-${{ github.event.number }}-
#end
#if bucket
      # Named for its commit, so that a pull request with an old base moves nobody else's baseline.
      BASELINE: base-${{ github.event.pull_request.base.sha }}
#end
    steps:
      - SET_UP
#if cache
      - uses: actions/cache/restore@v4
        with:
          path: ${{ env.LEDGER }}
          key: ${{ env.KEY }}
          restore-keys: |
            ${{ env.KEY }}
            ledger-main-
#end
      - name: Bring the baseline up to the commit that this would merge into
        run: evalledger baseline promote --at "$BASE" ${BASELINE:+--name "$BASELINE"} --on-miss live
      - name: Gate on replayed tools
        id: replayed
        run: |
          evalledger ci ${BASELINE:+--baseline "$BASELINE"} --markdown comment.md --junit gate.xml ${OVERRIDE:+--override "$OVERRIDE"} || code=$?
          echo "code=${code:-0}" >> "$GITHUB_OUTPUT"
          [[ ${code:-0} == [03] ]]
      - name: Take unreplayable trials on with live tools, and decide
        if: steps.replayed.outputs.code == '3'
        run: |
          evalledger continue || true # The next line says what is left.
          evalledger ci ${BASELINE:+--baseline "$BASELINE"} --on-miss live --markdown comment.md --junit gate.xml ${ACCEPT:+--accept "$ACCEPT"}
#if cache
      - uses: actions/cache/save@v4
        if: always() # Every attempt counts, a cancelled one too.
        with:
          path: ${{ env.LEDGER }}
          key: ${{ env.KEY }}${{ github.run_id }}-${{ github.run_attempt }}
#end
      - name: Comment
        if: always() && hashFiles('PROJECT/comment.md') != ''
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}
        run: |
          cat comment.md >> "$GITHUB_STEP_SUMMARY"
          gh pr comment "$NUMBER" --body-file comment.md --edit-last --create-if-none || true

  baseline:
    if: github.event_name == 'push' && github.ref_name == github.event.repository.default_branch
    runs-on: ubuntu-latest
    concurrency: evals-main
    steps:
      - SET_UP
#if cache
      - uses: actions/cache@v4
        with:
          path: ${{ env.LEDGER }}
          key: ledger-main-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: ledger-main-
#end
      - name: Make this commit the baseline, recording whatever is new
        run: evalledger baseline promote --on-miss live

  weekly:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    concurrency: evals-main
    steps:
      - SET_UP
#if cache
      - uses: actions/cache/restore@v4
        with:
          path: ${{ env.LEDGER }}
          key: ledger-main-
#end
      - name: Live tools, to find stale recordings
        run: evalledger ci --tier live
      - name: The holdout
        if: ${{ !cancelled() }}
        run: evalledger ci --tier holdout --on-miss live
#if cache
      - uses: actions/cache/save@v4
        if: always()
        with:
          path: ${{ env.LEDGER }}
          key: ledger-main-${{ github.run_id }}-${{ github.run_attempt }}
#end
