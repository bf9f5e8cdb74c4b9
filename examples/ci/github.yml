name: Evals
on: pull_request
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      # Run your eval here. In your own repository, name the action as OWNER/traceqa@COMMIT.
      - uses: ./
        with:
          sources: examples/traces
          anthropic-api-key: ${{ secrets.ANTHROPIC_API_KEY }}
          max-cost: "5"
