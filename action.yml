name: traceqa gate
description: Analyse agent traces and check tasks, and fail the job on the verdicts.
inputs:
  sources:
    description: Files, folders or hud:job/ID, one on each line. Give these, `check-tasks` or both.
    default: ""
  anthropic-api-key:
    description: The key for Claude. The default is the job's ANTHROPIC_API_KEY.
    default: ""
  openai-api-key:
    description: The key for `-m openai/MODEL` or `-m openai-chat/MODEL`. The default is the job's OPENAI_API_KEY.
    default: ""
  max-cost:
    description: A hard cap on what one run spends, in US dollars.
    default: "10"
  arguments:
    description: More arguments for `traceqa run`, separated by spaces.
    default: ""
  baseline-branch:
    description: Fail only on findings that are new since this branch's latest run. By default every finding counts.
    default: ""
  reviews:
    description: A committed file of reviews, from `traceqa reviews --export`.
    default: ""
  check-tasks:
    description: A folder of Harbor tasks for `traceqa check-tasks`.
    default: ""
  check-tasks-arguments:
    description: More arguments for `traceqa check-tasks`, separated by spaces.
    default: ""
  extras:
    description: The extras of traceqa to install, separated by commas.
    default: bedrock,vertex,openai,parquet
  name:
    description: Names the cache, the baseline and the artifact. Each use needs its own, except in a matrix's jobs.
    default: traceqa
runs:
  using: composite
  # Inputs reach the steps only as environment variables, so no shell reads them as code.
  steps:
    - id: own-python
      name: Look for Python
      shell: sh
      run: '"$GITHUB_ACTION_PATH/scripts/action" find-python'
    # The job's later steps keep their own Python, so scripts/action sets the library path for ours alone.
    - id: python
      if: steps.own-python.outputs.path == ''
      uses: actions/setup-python@v6
      with:
        python-version: "3.12"
        update-environment: false
    - name: Install traceqa
      shell: sh
      env:
        OWN_PYTHON: ${{ steps.own-python.outputs.path }}
        DOWNLOADED_PYTHON: ${{ steps.python.outputs.python-path }}
        EXTRAS: ${{ inputs.extras }}
      run: '"$GITHUB_ACTION_PATH/scripts/action" install'
    - id: start
      name: Check the inputs
      shell: sh
      env:
        DOWNLOADED_PYTHON: ${{ steps.python.outputs.python-path }}
        INPUTS: ${{ toJSON(inputs) }}
        MATRIX: ${{ toJSON(matrix) }}
      run: '"$GITHUB_ACTION_PATH/scripts/action" start'
    - id: main-cache
      name: Look for the main branch's store
      if: steps.start.outputs.main-prefix != ''
      uses: actions/cache/restore@v5
      with:
        path: .traceqa
        key: ${{ steps.start.outputs.main-prefix }}
        restore-keys: ${{ steps.start.outputs.main-prefix }}
        lookup-only: true
    - id: keys
      name: Choose a store
      if: steps.start.outputs.main-prefix != ''
      shell: sh
      env:
        DOWNLOADED_PYTHON: ${{ steps.python.outputs.python-path }}
        INPUTS: ${{ toJSON(inputs) }}
        MATRIX: ${{ toJSON(matrix) }}
        MAIN_KEY: ${{ steps.main-cache.outputs.cache-matched-key }}
      run: '"$GITHUB_ACTION_PATH/scripts/action" keys'
    - id: restore
      name: Restore the store
      if: steps.keys.outputs.key != ''
      uses: actions/cache/restore@v5
      with:
        path: .traceqa
        key: ${{ steps.keys.outputs.key }}
        restore-keys: ${{ steps.keys.outputs.restore-keys }}
    - id: gate
      name: Analyse and gate
      shell: sh
      env:
        DOWNLOADED_PYTHON: ${{ steps.python.outputs.python-path }}
        INPUTS: ${{ toJSON(inputs) }}
        MATRIX: ${{ toJSON(matrix) }}
        MAIN_KEY: ${{ steps.main-cache.outputs.cache-matched-key }}
        RESTORED_KEY: ${{ steps.restore.outputs.cache-matched-key }}
      run: exec "$GITHUB_ACTION_PATH/scripts/action" gate
    # A failed or cancelled gate has paid for its verdicts too.
    - name: Save the store
      if: always() && steps.gate.outputs.key != ''
      uses: actions/cache/save@v5
      with:
        path: .traceqa
        key: ${{ steps.gate.outputs.key }}
    - name: Publish the reports
      if: always() && steps.start.outputs.artifact != ''
      uses: actions/upload-artifact@v6
      with:
        name: ${{ steps.start.outputs.artifact }}
        path: traceqa-report
