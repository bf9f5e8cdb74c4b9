# Set ANTHROPIC_API_KEY as a masked variable, and TRACEQA_PACKAGE to a wheel's or a git+https address.
traceqa:
  image: python:3.12
  services:
    - docker:dind
  variables:
    DOCKER_HOST: tcp://docker:2376
    DOCKER_TLS_CERTDIR: /certs
    DOCKER_TLS_VERIFY: "1"
    DOCKER_CERT_PATH: /certs/client
    EXTRAS: bedrock,vertex,openai,parquet
    REVIEWS: "" # A committed file of reviews, if you have one.
    CHECK_TASKS: "" # A folder of Harbor tasks to check, if you have one.
  rules:
    - if: $CI_PIPELINE_SOURCE == "merge_request_event"
      variables: { RUN_NAME: change, MAIN_CACHE_POLICY: pull }
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
      variables: { RUN_NAME: main, MAIN_CACHE_POLICY: pull-push }
  # The default branch's runs take turns, so that they do not overwrite each other's verdicts.
  resource_group: $CI_JOB_NAME_SLUG-$CI_COMMIT_REF_SLUG
  cache:
    - key: $CI_JOB_NAME_SLUG-main
      paths: [.traceqa-main]
      policy: $MAIN_CACHE_POLICY
      unprotect: true # Without this, a merge request cannot read a protected branch's cache.
      when: always # A failed gate has paid for its verdicts too.
    - key: $CI_JOB_NAME_SLUG-change-$CI_MERGE_REQUEST_IID
      paths: [.traceqa-change]
      when: always
  before_script:
    - pip install "traceqa[$EXTRAS] @ $TRACEQA_PACKAGE"
  script:
    - |
      export TRACEQA_STORE=".traceqa-$RUN_NAME"
      # A merge request goes on from its own store until the default branch saves a newer one.
      if [ "$RUN_NAME" = main ]; then
        mkdir -p .traceqa-main
        echo "$CI_JOB_ID" >.traceqa-main/job-id
      elif [ -e .traceqa-main/job-id ] && ! cmp -s .traceqa-main/job-id .traceqa-change/job-id; then
        rm -rf .traceqa-change
        cp -R .traceqa-main .traceqa-change
      fi
      traceqa reviews --import "${REVIEWS:-/dev/null}" --replace

      status=0
      if [ -n "$CHECK_TASKS" ]; then
        traceqa check-tasks --junit traceqa-report/tasks.xml -- "$CHECK_TASKS" || status=$?
      fi

      baseline=
      if [ -e .traceqa-main/job-id ] && traceqa trend main --json | grep '"why_unfinished": *null' >/dev/null; then
        baseline=--baseline=main
      else
        echo "There is no baseline, so every finding counts. Run a pipeline on the default branch to make one."
      fi
      traceqa run traces --gate --name "$RUN_NAME" $baseline --max-cost 10 --junit traceqa-report/junit.xml \
        --markdown traceqa-report/summary.md --html traceqa-report/report.html || status=$?
      traceqa results --json >traceqa-report/results.jsonl
      traceqa prune
      exit "$status"
  artifacts:
    when: always
    paths: [traceqa-report]
    reports:
      junit: traceqa-report/*.xml
