name: Evals
on:
  pull_request:
  # Pull requests can restore only the caches of the branch that they go into, so that branch must run too.
  push:
    branches: [main]
  # GitHub deletes a cache that nobody has used for a week. These two renew it, or make it again.
  schedule:
    - cron: "17 4 * * 1,4"
  workflow_dispatch:
permissions:
  contents: read
# The main branch's runs take turns, so that the latest commit's is the baseline.
concurrency: evals-${{ github.ref }}
jobs:
  gate:
    # A fork's pull request has no secrets, and fails. Do not skip it: GitHub counts a skipped job as passed.
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      # Run your eval here. In your own repository, name the action as OWNER/traceqa@COMMIT.
      - uses: ./
        with:
          sources: examples/traces
          anthropic-api-key: ${{ secrets.ANTHROPIC_API_KEY }}
          max-cost: "5"
          baseline-branch: main
